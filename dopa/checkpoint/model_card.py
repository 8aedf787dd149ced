"""The README.md in a policy's folder, in the form that the Hugging Face Hub shows."""

import re

import dopa
from dopa.config.operative import OperativeConfig
from dopa.types import EnvSpec

MARK = "<!-- dopa writes this file anew with the policy. Remove this line to keep your edits. -->"


def model_card(agent: str, spec: EnvSpec, config: OperativeConfig, env_steps: int) -> str:
    facts = {"Agent": agent}
    for name, value in config.to_values().items():
        if name.endswith((".environment_name", ".game_name", ".game")) and "/" not in name:
            facts["Environment"] = value
    facts |= {"Observations": f"{spec.observation_space!s:.300}"}
    facts |= {"Actions": f"{spec.action_space!s:.300}", "Trained for": f"{env_steps:,} steps"}
    described = "".join(f"{name}: {text}\n" for name, text in facts.items())
    return f"""---
library_name: dopa
pipeline_tag: reinforcement-learning
tags: [reinforcement-learning, deep-reinforcement-learning, jax]
---
{MARK}

# A policy trained with dopa {dopa.__version__}

{_as_code(described, "text")}

Give this folder, or its address on the Hub, to either of these. Loading it runs no code from it.

```python
policy = dopa.load_policy("hf://OWNER/NAME")
action = policy.act(observation)
```

```sh
python -m dopa.evaluate --checkpoint=hf://OWNER/NAME --episodes=10
```

## Settings

{_as_code(config.to_gin(), "gin")}
"""


def _as_code(text: str, language: str) -> str:
    """With a fence that nothing in the text can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}{fence}"
