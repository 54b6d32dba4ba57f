# Lets the agents worker start bubblewrap, for the tool run_python. See docs/agents/sql-and-code.md.
#   docker compose -f compose.yaml -f compose.code.yaml up
#
# Docker's default seccomp and AppArmor profiles refuse the user namespace and the mounts that it needs.
# The worker stays unprivileged, with no capabilities.

services:
  agents-worker:
    security_opt: ["seccomp=unconfined", "apparmor=unconfined"]
    mem_limit: 4g
