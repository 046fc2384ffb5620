#!/usr/bin/env bash
# Makes the defaults' score table in docs/results.md. Run again, it continues. Extra arguments go to each sweep.
# A run ends at its budget, or once fresh episodes confirm a score that is well past the target.
set -u
out=${OUT:-runs/scores}

while read -r algorithm env seeds target stop steps epoch episodes; do
  [[ "$algorithm $env" =~ ${ONLY:-.} ]] || continue
  echo "== $algorithm $env: $target within $steps steps"
  tfrl sweep "$algorithm" "$env" --preset defaults --seeds "$seeds" --target-score="$target" --stop-score="$stop" \
    --max-steps "$steps" --epoch-steps "$epoch" --test-episodes "$episodes" --confirm-episodes "$episodes" \
    --out "$out/$algorithm-$env" "$@" </dev/null
done <<TABLE
dqn CartPole-v1 3 475 495 20000 2000 100
dqn Acrobot-v1 3 -85 -80 40000 2000 100
dqn MountainCar-v0 3 -110 -105 40000 2000 100
dqn LunarLander-v3 3 240 260 100000 5000 100
reinforce CartPole-v1 3 475 495 50000 2000 100
reinforce LunarLander-v3 3 200 225 1000000 25000 100
ppo CartPole-v1 3 475 495 50000 5000 100
ppo Pendulum-v1 3 -200 -165 300000 10000 100
ppo LunarLander-v3 3 250 265 600000 25000 100
ppo Hopper-v5 3 2500 2900 1000000 50000 20
ppo Walker2d-v5 3 3000 3400 1000000 50000 20
ddpg Pendulum-v1 3 -180 -155 15000 2500 100
ddpg MountainCarContinuous-v0 3 90 92 50000 5000 100
ddpg LunarLanderContinuous-v3 3 220 245 100000 5000 100
td3 Pendulum-v1 3 -180 -155 15000 2500 100
td3 MountainCarContinuous-v0 3 90 92 50000 5000 100
td3 LunarLanderContinuous-v3 3 220 245 100000 5000 100
sac Pendulum-v1 3 -170 -150 10000 2500 100
sac MountainCarContinuous-v0 3 90 92 50000 5000 100
sac LunarLanderContinuous-v3 3 250 268 60000 5000 100
sac HalfCheetah-v5 3 8000 8200 200000 10000 20
sac Hopper-v5 3 3000 3150 200000 10000 20
sac Walker2d-v5 3 4000 4250 200000 10000 20
sac Ant-v5 1 3000 3400 300000 20000 20
sac Humanoid-v5 1 5000 5200 300000 20000 20
TABLE
