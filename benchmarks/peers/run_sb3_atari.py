"""Times Stable-Baselines3's PPO with its CNN on an Atari game, after one batch to warm up."""

import json
import sys

import ale_py  # noqa: F401  (it registers the games)
from peers.run_sb3 import print_rate
from stable_baselines3 import PPO
from stable_baselines3.common import vec_env
from stable_baselines3.common.env_util import make_atari_env


def main(vector, env, steps, envs, horizon, minibatches, epochs):
    # Its wrapper skips the frames, so the emulator must not.
    games = make_atari_env(
        env, envs, env_kwargs={"frameskip": 1}, vec_env_cls=getattr(vec_env, vector)
    )
    copies = vec_env.VecFrameStack(games, 4)
    rows = envs * horizon // minibatches
    model = PPO("CnnPolicy", copies, n_steps=horizon, batch_size=rows, n_epochs=epochs)
    print_rate(model, steps)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
