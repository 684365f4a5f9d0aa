"""Runs Perdure's coding agent on Harbor's benchmarks, such as Terminal-Bench."""

import json
import os
import shlex
import uuid
from pathlib import Path

from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import BaseInstalledAgent, with_prompt_template
from harbor.agents.installed.node_install import nvm_node_install_snippet
from harbor.agents.options import InstalledAgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from pydantic import Field

FOLDER = "/installed-agent/perdure"
# By absolute paths, so that the task's commands see the image's own PATH and Node.
PERDURE = f"{FOLDER}/node {FOLDER}/node_modules/perdure/dist/cli/perdure.cjs"
HAS_NODE = "node -e 'process.exit(process.getBuiltinModule && process.features.require_module ? 0 : 1)'"
# A turn that stops at a limit is graded like any other.
EXIT_AT_LIMIT = 4


class PerdureOptions(InstalledAgentOptions):
    package: Path = Field(description="The tarball that `npm pack` makes.")
    flags: str = Field(default="", description="More flags for `perdure run`, such as --max-cost 2.")


class Perdure(BaseInstalledAgent):
    capabilities = AgentCapabilities(atif=True, reasoning_effort=True)
    options_model = PerdureOptions
    options: PerdureOptions

    @staticmethod
    def name() -> str:
        return "perdure"

    def get_version_command(self) -> str:
        return f"{PERDURE} --version"

    async def install(self, environment: BaseEnvironment) -> None:
        await self.ensure_system_dependencies(environment, ("bash", "curl", "git"))
        await self.exec_as_root(environment, f"mkdir -p {FOLDER} && chmod 777 {FOLDER}")
        await environment.upload_file(self.options.package, f"{FOLDER}/perdure.tgz")
        await self.exec_as_agent(
            environment,
            f"{{ {HAS_NODE} && command -v npm || {{ {nvm_node_install_snippet()}; }}; }} && "
            f'ln -sf "$(node -p process.execPath)" {FOLDER}/node && '
            f"npm install --prefix {FOLDER} --ignore-scripts --no-audit --no-fund {FOLDER}/perdure.tgz",
        )

    @with_prompt_template
    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        if not self.model_name or "/" not in self.model_name:
            raise ValueError("Give a model as provider/name, as in: -m anthropic/claude-sonnet-5-5")
        provider, model = self.model_name.split("/", 1)
        provider = "google" if provider == "gemini" else provider
        prefix = {"google": "GEMINI", "compatible": "PERDURE"}.get(provider, provider.upper())
        names = ["OLLAMA_HOST"] if provider == "ollama" else [f"{prefix}_API_KEY", f"{prefix}_BASE_URL"]
        env = {name: os.environ[name] for name in names if name in os.environ}

        session = f"harbor-{uuid.uuid4().hex[:8]}"
        # The task's container is the sandbox, and nobody is there to ask.
        flags = ["-s", session, "-m", f"{provider}/{model}", "--sandbox", "off", "--ask", "never"]
        if self.options.reasoning_effort:
            flags += ["--effort", self.options.reasoning_effort]
        flags += shlex.split(self.options.flags)
        logs = self.environment_logs_dir
        try:
            # The daemon runs the turn, so a server that the model starts as a job is still up for the verifier.
            await self.exec_as_agent(
                environment,
                f"printf %s {shlex.quote(instruction)} | {PERDURE} run --background {shlex.join(flags)} - && "
                f"{{ {PERDURE} wait {session} 2>&1 | tee {logs}/perdure.txt || [ $? = {EXIT_AT_LIMIT} ]; }}",
                env=env,
            )
        finally:
            # At Harbor's time limit this is cancelled, and the turn would otherwise go on under the verifier.
            await environment.exec(
                f"{PERDURE} interrupt {session}; {PERDURE} wait {session}; "
                f"{PERDURE} export {session} > {logs}/session.jsonl; "
                f"{PERDURE} export {session} --format atif > {logs}/trajectory.json",
                env=env,
                timeout_sec=60,
            )

    def populate_context_post_run(self, context: AgentContext) -> None:
        path = self.logs_dir / "trajectory.json"
        if not path.exists() or path.stat().st_size == 0:
            return
        totals = json.loads(path.read_text(encoding="utf-8"))["final_metrics"]
        context.n_input_tokens = totals["total_prompt_tokens"]
        context.n_cache_tokens = totals["total_cached_tokens"]
        context.n_output_tokens = totals["total_completion_tokens"]
        context.cost_usd = totals.get("total_cost_usd")
