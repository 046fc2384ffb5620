#!/usr/bin/env bash
# Makes the score table of docs/results.md. Run again, it continues. Extra arguments go to each sweep.
set -u
out=${OUT:-runs/scores}

while read -r algorithm env preset seeds; do
  [[ "$algorithm $env $preset" =~ ${ONLY:-.} ]] || continue
  echo "== $algorithm $env $preset"
  tfrl sweep "$algorithm" "$env" --preset "$preset" --seeds "$seeds" --out "$out/$algorithm-$env-$preset" "$@" </dev/null
done <<TABLE
dqn CartPole-v1 tuned 5
reinforce CartPole-v1 tuned 5
ddpg Pendulum-v1 tuned 5
dqn LunarLander-v3 tuned 3
reinforce LunarLander-v3 tuned 3
ddpg LunarLanderContinuous-v3 tuned 3
dqn CartPole-v0 article 3
ddpg Pendulum-v1 article 3
reinforce CartPole-v1 article 3
reinforce LunarLander-v3 article 3
ppo CartPole-v1 tuned 3
ppo LunarLander-v3 tuned 3
sac Pendulum-v1 tuned 3
td3 Pendulum-v1 tuned 3
dqn Acrobot-v1 tuned 3
dqn MountainCar-v0 tuned 3
ddpg MountainCarContinuous-v0 tuned 3
td3 LunarLanderContinuous-v3 tuned 3
sac LunarLanderContinuous-v3 tuned 3
sac HalfCheetah-v5 tuned 1
TABLE
