// Converts between Tiling and ConvTiling.
#ifndef HALOCONV_TILING_TILING_PROTO_H_
#define HALOCONV_TILING_TILING_PROTO_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "proto/conv_tiling.pb.h"
#include "tiling/tiling.h"

namespace haloconv {

// A field that a kernel reads, such as "work.pixels" or "resident_weights".
struct TilingField {
  std::string_view path;
  // Whether 0 is a valid value for its numbers.
  bool optional = false;
};

ConvTiling ToProto(const Tiling& tiling);

// Refuses a number out of range, and any field that is set but not among `fields`.
absl::StatusOr<Tiling> FromProto(const ConvTiling& proto, absl::Span<const TilingField> fields);

}  // namespace haloconv

#endif  // HALOCONV_TILING_TILING_PROTO_H_
