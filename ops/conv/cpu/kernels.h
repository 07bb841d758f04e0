// The steps of the CPU kernels. Each kernel's file opens with how its data moves.
#ifndef HALOCONV_OPS_CONV_CPU_KERNELS_H_
#define HALOCONV_OPS_CONV_CPU_KERNELS_H_

#include "ops/conv/cpu/job.h"

namespace haloconv::cpu {

void PackPanels(Job& job, float* scratch);
void RunDirect(Job& job, float* scratch);
// Like RunDirect, but keeps the results that are finite.
void ReplaceNonFinite(Job& job, float* scratch);

void RunWeightGradient(Job& job, float* scratch);
void RunWinogradGradient(Job& job, float* scratch);
void MergeWeightGradient(Job& job, float* scratch);

void TransformWeights(Job& job, float* scratch);
void RunWinograd(Job& job, float* scratch);

void PackStrips(Job& job, float* scratch);
void RunSliding(Job& job, float* scratch);
void MergeStrips(Job& job, float* scratch);

}  // namespace haloconv::cpu

#endif  // HALOCONV_OPS_CONV_CPU_KERNELS_H_
