"""Runs in the peers' own environment: `python peer.py NAME ARGS`. Each imports only what it needs."""

import sys
import time


def smolagents(url: str, task: str) -> None:
    from smolagents import CodeAgent, OpenAIServerModel

    model = OpenAIServerModel("scripted", api_base=url, api_key="none")
    CodeAgent(tools=[], model=model, max_steps=10_000, verbosity_level=0).run(task)


def mini(url: str, task: str) -> None:
    import yaml
    from minisweagent import package_dir
    from minisweagent.agents.default import DefaultAgent
    from minisweagent.environments.local import LocalEnvironment
    from minisweagent.models.litellm_model import LitellmModel

    settings = {"api_base": url, "api_key": "none"}
    model = LitellmModel(model_name="openai/scripted", model_kwargs=settings, cost_tracking="ignore_errors")
    config = yaml.safe_load((package_dir / "config/mini.yaml").read_text())["agent"]
    templates = {key: config[key] for key in ("system_template", "instance_template")}
    DefaultAgent(model, LocalEnvironment(), **templates).run(task)


def kernel(cells: str) -> None:
    """Prints the seconds from starting a bare ipykernel to its last cell's reply."""
    from jupyter_client.manager import start_new_kernel

    began = time.monotonic()
    manager, client = start_new_kernel()
    for number in range(int(cells)):
        client.execute_interactive(f"print({number})", output_hook=lambda _: None)
    print(time.monotonic() - began)
    manager.shutdown_kernel(now=True)


if __name__ == "__main__":
    {"smolagents": smolagents, "mini": mini, "kernel": kernel}[sys.argv[1]](*sys.argv[2:])
