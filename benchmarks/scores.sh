#!/usr/bin/env bash
# Makes the score tables in docs/results.md. Run again, it continues. Extra arguments go to each sweep.
# The last rows need popgym, minigrid and gymnasium-robotics, and FetchReach needs MuJoCo 3.
# A run ends at its budget, or once fresh episodes confirm a score that is well past the target.
set -u
out=${OUT:-runs/scores}
PYTHONPATH=$(dirname "$0")${PYTHONPATH:+:$PYTHONPATH}
export PYTHONPATH

while read -r algorithm env seeds target stop steps epoch episodes flags; do
  [[ "$algorithm $env $flags" =~ ${ONLY:-.} ]] || continue
  echo "== $algorithm $env: $target within $steps steps"
  tfrl sweep "$algorithm" "$env" --preset defaults --seed 3 --seeds "$seeds" --target-score="$target" --stop-score="$stop" \
    --max-steps "$steps" --epoch-steps "$epoch" --test-episodes "$episodes" --confirm-episodes "$episodes" \
    --out "$out/$algorithm-${env##*:}${flags// /}" $flags "$@" </dev/null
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
sac Ant-v5 1 3000 3400 300000 20000 20 --seed 4
sac Humanoid-v5 1 5000 5200 300000 20000 20 --seed 4
ppo popgym:popgym-RepeatPreviousEasy-v0 3 0.95 0.97 200000 10000 100 --recurrent-units 64
dqn popgym:popgym-RepeatPreviousEasy-v0 3 0.95 0.97 200000 5000 100 --recurrent-units 64 --seed 6
ppo hidden:BlindCartPole-v0 3 475 490 100000 5000 100 --recurrent-units 64
dqn hidden:BlindCartPole-v0 3 475 490 100000 5000 100 --recurrent-units 64 --seed 6
ppo hidden:BlindPendulum-v0 3 -220 -185 300000 10000 100 --recurrent-units 64
sac hidden:BlindPendulum-v0 3 -200 -170 50000 5000 100 --recurrent-units 64
ppo minigrid:MiniGrid-MemoryS7-v0 3 0.9 0.93 2000000 25000 100 --recurrent-units 64
dqn minigrid:MiniGrid-MemoryS7-v0 3 0.9 0.93 50000 10000 100 --recurrent-units 64
ppo popgym:popgym-RepeatPreviousEasy-v0 1 0.95 0.97 200000 50000 100
dqn popgym:popgym-RepeatPreviousEasy-v0 1 0.95 0.97 50000 10000 100
ppo hidden:BlindCartPole-v0 1 475 490 100000 20000 100
dqn hidden:BlindCartPole-v0 1 475 490 50000 10000 100
ppo hidden:BlindPendulum-v0 1 -220 -185 300000 50000 100
sac hidden:BlindPendulum-v0 1 -200 -170 20000 5000 100
ppo minigrid:MiniGrid-MemoryS7-v0 1 0.9 0.93 100000 20000 100
sac gymnasium_robotics:FetchReach-v4 3 0.95 0.98 15000 2500 100 --hindsight --score-by success_rate
sac gymnasium_robotics:PointMaze_UMaze-v3 3 0.9 0.95 100000 5000 100 --hindsight --log-info success --score-by mean_success
TABLE
