#include "ops/reply.h"

namespace haloconv {
namespace {

Reply& Self(HaloconvReply* reply) { return *static_cast<Reply*>(reply); }

void OnError(HaloconvReply* reply, int32_t code, const char* message) {
  const auto known = code == 0 ? absl::StatusCode::kUnknown : static_cast<absl::StatusCode>(code);
  Self(reply).status.Update(absl::Status(known, ToView(message)));
}

void OnMessage(HaloconvReply* reply, HaloconvBytes bytes) {
  Reply& self = Self(reply);
  if (self.result == nullptr || !self.result->ParseFromString(ToView(bytes))) {
    self.status.Update(absl::InternalError("the plugin replied with a damaged message"));
  }
}

void OnProposal(HaloconvReply* reply, const HaloconvProposal* proposal) {
  if (const auto& handler = Self(reply).on_proposal) (*handler)(ReadTable(proposal));
}

void OnPrepared(HaloconvReply* reply, const HaloconvPrepared* prepared) {
  if (const auto& handler = Self(reply).on_prepared) (*handler)(ReadTable(prepared));
}

}  // namespace

Reply::Reply() : HaloconvReply{sizeof(HaloconvReply), OnError, OnMessage, OnProposal, OnPrepared} {}

}  // namespace haloconv
