// Everything that a program needs in order to plan and run convolutions. docs/cpp.md is the guide.
#ifndef HALOCONV_HALOCONV_H_
#define HALOCONV_HALOCONV_H_

// IWYU pragma: begin_exports
#include "ops/conv/problem.h"
#include "ops/operator.h"
#include "ops/plan_cache.h"
#include "ops/registry.h"
#include "ops/text_file.h"
#include "ops/text_format.h"
#include "ops/tuning.h"
#include "ops/tuning_file.h"
#include "platform/status.h"
#include "platform/stored_devices.h"
#include "platform/tensor_view.h"
#include "proto/normalization.pb.h"
// IWYU pragma: end_exports

#endif  // HALOCONV_HALOCONV_H_
