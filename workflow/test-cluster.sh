#!/usr/bin/env bash
# A Slurm cluster of one node on this machine, for trying the workflow. It needs Debian's slurm-wlm
# and munge, listens only on the loopback address, and keeps all of its files in one folder.
#
#     workflow/test-cluster.sh start FOLDER && . FOLDER/environment
#     workflow/test-cluster.sh stop FOLDER
set -euo pipefail
if [[ $# -ne 2 || ! $1 =~ ^(start|stop)$ ]]; then
    echo "usage: $0 start|stop FOLDER" >&2
    exit 2
fi
home=$(realpath -m "$2")
node=$(hostname -s)
export SLURM_CONF=$home/slurm.conf PATH=$PATH:/usr/sbin

start() {
    # Slurm listens on the address of the host's name.
    if [[ $(getent ahostsv4 "$(hostname)") != 127.* ]]; then
        echo "error: the name $(hostname) must stand for a loopback address in /etc/hosts" >&2
        exit 1
    fi
    mkdir -p "$(dirname "$home")"
    mkdir "$home" "$home"/{state,spool,profile,bin}
    cat > "$SLURM_CONF" << END
ClusterName=test
SlurmctldHost=$node
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$home/munge.socket
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
MinJobAge=86400
# The node claims what the workflow's largest job asks for, whatever the machine has.
SlurmdParameters=config_overrides
NodeName=$node CPUs=8 RealMemory=100000
PartitionName=test Nodes=ALL Default=YES
END
    # There is no accounting database, so Snakemake must ask the queue about its jobs.
    printf '%s\n' "slurm-status-command: squeue" "slurm-no-account: true" \
        "slurm-init-seconds-before-status-checks: 5" > "$home/profile/config.yaml"
    # Snakemake clears SLURM_CONF before it starts a job's step.
    printf '#!/usr/bin/env bash\nSLURM_CONF=%q exec %q "$@"\n' "$SLURM_CONF" "$(command -v srun)" \
        > "$home/bin/srun"
    chmod +x "$home/bin/srun"
    printf 'export SLURM_CONF=%q SNAKEMAKE_PROFILE=%q PATH=%q:$PATH\n' \
        "$SLURM_CONF" "$home/profile" "$home/bin" > "$home/environment"

    trap stop EXIT
    mungekey --create --keyfile "$home/munge.key"
    munged --force --key-file "$home/munge.key" --socket "$home/munge.socket" \
        --pid-file "$home/munged.pid" --log-file "$home/munged.log" --seed-file "$home/munge.seed"
    slurmctld
    slurmd
    for _ in {1..30}; do
        if [[ $(sinfo --noheader --format %t) == idle ]]; then
            trap - EXIT
            return
        fi
        sleep 1
    done
    echo "error: the node did not come up; see the logs in $home" >&2
    exit 1
}

stop() {
    if [[ -e $home/slurmctld.pid ]]; then
        scancel --partition test || true
        for _ in {1..40}; do
            [[ $(squeue --noheader) ]] || break
            sleep 1
        done
    fi
    for daemon in slurmd slurmctld munged; do
        # The id in an old file may have passed to another program.
        if [[ -e $home/$daemon.pid ]] && id=$(< "$home/$daemon.pid") &&
            [[ $(ps -o comm= -p "$id") == "$daemon" ]]; then
            kill "$id"
            timeout 20 tail --pid "$id" --follow /dev/null || true
        fi
        rm -f "$home/$daemon.pid"
    done
}

"$1"
