#!/usr/bin/env bash
# Installs the speed and parity benchmarks' peers in virtual environments under the given folder.
set -euo pipefail
folder=${1:?Name a folder for the peers.}

python3 -m venv "$folder/sb3"
"$folder/sb3/bin/pip" install --quiet torch==2.13.0 stable-baselines3==2.9.2 sbx-rl==0.28.0 \
  ale-py opencv-python-headless

python3 -m venv "$folder/rejax"
"$folder/rejax/bin/pip" install --quiet jax==0.10.2 rejax==0.1.3 gymnax==0.0.9

python3 -m venv "$folder/envpool"
"$folder/envpool/bin/pip" install --quiet envpool==1.2.5

python3 -m venv "$folder/dopamine"
"$folder/dopamine/bin/pip" install --quiet jax==0.10.2 flax optax gin-config gymnasium ale-py \
  orbax-checkpoint tensorflow tf_keras tensorflow-probability==0.25.0 tf-slim \
  opencv-python-headless gym==0.25.2 python-snappy tqdm pandas tensorboard chex
"$folder/dopamine/bin/pip" install --quiet --no-deps dopamine-rl==4.1.2

# Dopamine's release needs two repairs before it imports. Neither is in the code that is timed.
packages=$("$folder/dopamine/bin/python" -c 'import site; print(site.getsitepackages()[0])')
mkdir -p "$packages/baselines/common"
touch "$packages"/baselines/{__init__.py,common/__init__.py,common/atari_wrappers.py}
sed -i 's/jax.interpreters.xla.pytype_aval_mappings/jax.core.pytype_aval_mappings/' \
  "$packages/tensorflow_probability/python/internal/backend/jax/ops.py"
