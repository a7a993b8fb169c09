#!/usr/bin/env bash
# Runs a command against a private one-node Slurm that has one pretend GPU. It needs root and
# Debian's packages. The network has loopback only, so download models first.
set -euo pipefail

cache="${XDG_CACHE_HOME:-$HOME/.cache}/maxparity-slurm"
root="$cache/root"

unpack_packages() {
  mkdir -p "$cache/packages"
  cd "$cache/packages"
  apt-get update -qq
  apt-get download munge libmunge2 libhwloc15 liblua5.1-0 slurm-client slurmctld slurmd slurm-wlm-basic-plugins
  for package in ./*.deb; do dpkg-deb --extract "$package" "$root.partial"; done
  for daemon in "$root.partial"/usr/sbin/*-wlm; do ln -s "${daemon##*/}" "${daemon%-wlm}"; done
  mv "$root.partial" "$root"
}

if [ "${1:-}" != --isolated ]; then
  [ -d "$root" ] || (unpack_packages)
  exec unshare --net bash "$0" --isolated "$@"
fi
shift

ip link set lo up
ip address add 127.0.0.2/8 dev lo # Slurm resolves no name unless there is a second address

state=$(mktemp -d)
chmod 755 "$state"
mkdir "$state"/{bin,controller,node}
libraries="$root/usr/lib/x86_64-linux-gnu"
export PATH="$state/bin:$root/usr/bin:$root/usr/sbin:$PATH"
export LD_LIBRARY_PATH="$libraries:$libraries/slurm-wlm" SLURM_CONF="$state/slurm.conf"

# Snakemake clears SLURM_* before it calls srun.
cat >"$state/bin/srun" <<END
#!/bin/sh
export SLURM_CONF="$SLURM_CONF"
exec "$root/usr/bin/srun" "\$@"
END
chmod +x "$state/bin/srun"

echo "Name=gpu Type=pretend-1 File=/dev/null" >"$state/gres.conf"
cat >"$SLURM_CONF" <<END
ClusterName=maxparity
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
PluginDir=$libraries/slurm-wlm
AuthInfo=socket=$state/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$state/controller
SlurmctldPidFile=$state/controller.pid
SlurmdSpoolDir=$state/node
SlurmdPidFile=$state/node.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
GresTypes=gpu
MailProg=/bin/true
MinJobAge=7200
# It claims room for two jobs at once, whatever the host has.
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=20000 Gres=gpu:pretend-1:1
PartitionName=all Nodes=ALL Default=YES State=UP
PartitionName=cpu Nodes=ALL State=UP
PartitionName=gpu Nodes=ALL State=UP
# A job in this one cancels those in its way.
PartitionName=urgent Nodes=ALL State=UP PriorityTier=2
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
END

daemons=()
start() {
  "$@" >"$state/$1.log" 2>&1 &
  daemons=("$!" "${daemons[@]}")
}
finish() {
  scancel --user root || true
  for daemon in "${daemons[@]}"; do kill "$daemon" && wait "$daemon" || true; done
}
wait_for() {
  for _ in {1..100}; do "$@" && return || sleep 0.3; done
  echo "Slurm did not start. Its logs are in $state." >&2
  return 1
}
is_idle() { [ "$(sinfo --noheader --format=%T 2>/dev/null)" = idle ]; }
trap finish EXIT

mungekey --create --keyfile="$state/munge.key"
start munged --foreground --key-file="$state/munge.key" --socket="$state/munge.socket" \
  --pid-file="$state/munge.pid" --seed-file="$state/munge.seed"
wait_for test -S "$state/munge.socket"
start slurmctld -D
start slurmd -D -N localhost -d "$root/usr/sbin/slurmstepd"
wait_for is_idle

HF_HUB_OFFLINE=1 "$@"
