"""The model that writes probes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ageval.core.answers import final_text
from ageval.core.errors import AgevalError, describe_error
from ageval.core.models import load_model
from ageval.core.redaction import Redactor
from ageval.core.secrets import known_secrets
from ageval.core.settings import SETTINGS_FILE, ModelSettings, Project
from ageval.execution.timeouts import call_with_timeout
from ageval.instrument.context import Abandoned
from ageval.targets.variables import project_variables, with_variables


def author_of(project: Project) -> ModelSettings:
    probe = project.settings.probe
    if probe and probe.model:
        return ModelSettings(model=probe.model, base_url=probe.base_url, options=probe.options)
    if project.settings.judge:
        return project.settings.judge
    raise AgevalError(
        f'No model to write questions. Set model = "openai:gpt-4o-mini" or the like under [probe] '
        f"in {SETTINGS_FILE}, or take them from a file with --from."
    )


@contextmanager
def asking(
    author: ModelSettings, project: Project, timeout: float | None
) -> Iterator[Callable[[str], str]]:
    """A function from a prompt to the model's reply."""
    with with_variables(project_variables(project)):
        model = load_model(author, project.root, temperature=1)
        redactor = Redactor(project.settings.redact, known_secrets(author.options))

        def ask(prompt: str) -> str:
            try:
                reply = call_with_timeout(timeout, lambda: model.invoke(prompt))
            except (Exception, Abandoned) as error:
                cause = "it timed out" if isinstance(error, Abandoned) else describe_error(error)
                raise AgevalError(
                    f"The model {author.model} wrote no questions: {redactor.text(cause)}. "
                    f"Check it, and its settings in {SETTINGS_FILE}."
                ) from error
            text = final_text(reply.content)
            cut_off = {"length", "max_tokens"} & set(map(str, reply.response_metadata.values()))
            return text.rpartition("\n")[0] if cut_off else text

        yield ask
