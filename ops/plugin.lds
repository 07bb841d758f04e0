/* A plugin exports only its entry point, so that its protobuf stays its own. */
{
  global: HaloconvGetPlugin;
  local: *;
};
