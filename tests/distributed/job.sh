#!/usr/bin/env bash
# Usage: job.sh CHECK PROGRAM [ARGUMENTS...]
# Runs PROGRAM under mpirun, on loopback only. CHECK is a number of ranks that must succeed, or one of the functions.
set -euo pipefail
check=$1 program=$2
shift 2
work=$(mktemp -d)
trap 'rm -rf "$work" || true' EXIT # MPI's daemon may still be cleaning up in there.

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
export OMPI_MCA_btl=${OMPI_MCA_btl:-self,vader} OMPI_MCA_pml=ob1 OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_btl_tcp_if_include=lo
export OMPI_MCA_plm_rsh_agent=false OMPI_MCA_orte_tmpdir_base=$work

wrong() {
  cat "$work/output"
  echo "FAILED: $*"
  exit 1
}

# Usage: expect succeeds|fails TEXT COMMAND... A job that hangs ends with the test's time limit.
expect() {
  local outcome=succeeds
  "${@:3}" >"$work/output" 2>&1 || outcome=fails
  [[ $outcome == "$1" ]] || wrong "${*:3} $outcome"
  [[ -z $2 ]] || grep -Fq -- "$2" "$work/output" || wrong "${*:3} does not say \"$2\""
}

endings() {
  expect succeeds "" mpirun -n 2 "$program" in_own_mpi
  expect fails "rank 1 has left the job" mpirun -n 3 "$program" leaves
  expect fails "the disk is on fire" mpirun -n 2 "$program" throws
  expect fails "the disk is on fire" mpirun -n 2 "$program" throws_in_own_mpi
  expect fails "signal 9" mpirun -n 2 "$program" killed
}

cores() {
  local all half
  all=$("$program" share | awk '{ print $3 }')
  half=$((all > 1 ? all / 2 : 1))
  expect succeeds "rank 0: $all threads" mpirun -n 1 "$program" share
  expect succeeds "rank 1: $half threads" mpirun -n 2 "$program" share
  expect succeeds "rank 1: 5 threads" env TINYGRAD_THREADS=5 mpirun -n 2 "$program" share
  expect succeeds "rank 0: 1 threads" mpirun -n 1 --use-hwthread-cpus --bind-to hwthread "$program" share
}

gpus() {
  expect succeeds "threads, CUDA:1" mpirun -n 2 "$program" share
  expect fails "share a GPU" mpirun -n 3 "$program" sums
  expect fails "cannot load NCCL" env TINYGRAD_NCCL_LIBRARY=absent.so mpirun -n 2 "$program" sums
  expect succeeds "" env TINYGRAD_NCCL_LIBRARY=0 mpirun -n 3 "$program" sums
}

# The example is killed while it saves at every step, and goes on with other numbers of ranks.
resumes() {
  local train=("$program" --checkpoint "$work/checkpoint" "$@")
  mpirun -n 2 "${train[@]}" --save-every 1 --epochs 1000 >"$work/output" 2>&1 &
  until [[ -e $work/checkpoint ]]; do sleep 0.1 && kill -0 $! || wrong "the job ended by itself"; done
  sleep 0.5
  pkill -KILL -n -P $!
  if wait $!; then wrong "the job outlived a rank"; fi
  expect fails "exists already" mpirun -n 2 "${train[@]}"
  expect succeeds "3 ranks, from epoch 1, image" mpirun -n 3 "${train[@]}" --resume --epochs 1
  grep -q "image 0$" "$work/output" && wrong "it started afresh"
  local accuracy
  accuracy=$(grep "test accuracy: [89]" "$work/output") || wrong "it has not learnt"
  (($(grep -c "100%" "$work/output") == 1)) || wrong "there is not one progress report"
  expect succeeds "$accuracy" "${train[@]}" --resume --epochs 1
}

case $check in
  alone) "$program" "$@" ;;
  [0-9]) mpirun -n "$check" "$program" "$@" ;;
  *) "$check" "$@" ;;
esac
