// Makes and tries plans for the CPU, and for GPUs that need not be there.
#ifndef HALOCONV_TESTS_FUZZ_PLANS_H_
#define HALOCONV_TESTS_FUZZ_PLANS_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "haloconv.h"

namespace haloconv::fuzz {

// With the CUDA kernels' tilers.
std::unique_ptr<Registry> NewRegistry();
const Registry& SharedRegistry();

// Of every built-in kernel that this CPU or an H100 runs.
const std::vector<Plan>& SamplePlans();

// Calls the kernel's `prepare` without the core's checks. A GPU's absence does not count.
absl::Status Prepare(const Plan& plan);

// Whether the operator's tensors and workspace are quick to fill.
bool IsSmall(const Operator& op);

// Runs a small problem on the CPU, and requires the reference's result. Returns why the plan is
// refused, if it is.
absl::Status TryPlan(const Plan& plan, const Registry& registry = SharedRegistry());

// Plans the problem, and requires that each kernel takes its own proposal.
bool TryProblem(std::string_view operator_name, const google::protobuf::Message& problem,
                const DeviceDescription& device, const PlanOptions& options = {},
                const Registry& registry = SharedRegistry());

// Writes a file that the process replaces on each call, and returns its path.
std::string InFile(std::string_view contents);

}  // namespace haloconv::fuzz

#endif  // HALOCONV_TESTS_FUZZ_PLANS_H_
