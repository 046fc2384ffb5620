#!/usr/bin/env bash
# The defaults with one part left out at a time, for docs/results.md. Extra arguments go to each sweep.
set -u
out=${OUT:-runs/ablation}

while read -r algorithm env steps; do
  [[ "$algorithm $env" =~ ${ONLY:-.} ]] || continue
  while read -r name flags; do
    echo "== $algorithm $env $name"
    # shellcheck disable=SC2086
    tfrl sweep "$algorithm" "$env" --preset defaults --seeds 2 --steps "$steps" --test-episodes 30 $flags \
      --out "$out/$algorithm-$env-$name" "$@" </dev/null
  done <<PARTS
defaults
no-layer-norm --no-normalize-layers
no-bins --value-bins none
no-held-noise --noise-hold 1 --warm-up-hold 1
textbook --no-normalize-observations --no-normalize-rewards --no-normalize-layers
PARTS
done <<TASKS
dqn LunarLander-v3 50000
td3 MountainCarContinuous-v0 10000
sac Hopper-v5 30000
TASKS
