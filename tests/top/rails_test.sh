#!/usr/bin/env bash
# rails_test.sh TOP STEPS: comm-top counts bytes on RDMA, and lists a link that has lost one rail or all, until they are
# back. Needs four cards of tests/softroce/fabric.
set -euo pipefail
top=$1 steps=$2

export WORLD_SIZE=2 COMM_ROOT=127.0.0.1:29400 COMM_TRANSPORTS=rdma,tcp
RANK=0 COMM_IB_HCA=nic0,nic1 "$steps" allreduce -1 50 &
RANK=1 COMM_IB_HCA=nic2,nic3 "$steps" allreduce -1 50 &
trap 'jobs -p | xargs -r kill; wait' EXIT

# shows FORMAT PATTERN
shows() {
    local deadline=$((SECONDS + 120)) shown
    until shown=$("$top" "$1") && [[ $shown =~ $2 ]]; do
        [ $SECONDS -lt $deadline ] || { printf 'expected %s in:\n%s\n' "$2" "$shown" && exit 1; }
    done
    echo "$shown"
}

healthy='"rdma":\{[^}]*"sent_per_second":[1-9][^]]*"degraded_links":\[\]'
shows --json "$healthy.*$healthy"

ip link set port1 down
shows --json '"degraded_links":\[\{"peer":0,"transport":"rdma","preferred":"rdma","rails":1,"expected_rails":2\}\]'
shows --once 'the link between ranks 0 and 1 has 1 of its 2 rdma rails'

ip link set port0 down
shows --json '"tcp":\{[^}]*"sent_per_second":[1-9][^]]*\[\{"peer":0,"transport":"tcp","preferred":"rdma"\}\]'

ip link set port0 up
ip link set port1 up
shows --json "$healthy.*$healthy"
