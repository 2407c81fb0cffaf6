from importlib.metadata import version

from ageval.targets.checkout.requirements import unmet_pins, unmet_requirements
from tests.support import write


def test_a_requirement_that_cannot_be_checked_counts_only_once_it_has_changed():
    declared = ["click>=8", "click<2;os_name=='none'", "absent-package==1", "pyyaml^1.0"]
    assert list(unmet_requirements(declared, declared)) == []
    assert list(unmet_requirements(declared, [])) == ["absent-package==1", "pyyaml^1.0"]


def test_a_locked_version_counts_where_the_project_has_moved_on_from_it(tmp_path):
    def lock(folder, **versions):
        entries = (f'[[package]]\nname = "{n}"\nversion = "{v}"\n' for n, v in versions.items())
        return write(tmp_path / folder / "uv.lock", "".join(entries)).parent

    then = lock("then", click="1.0", pyyaml="1.0", rich=version("rich"))
    today = lock("today", click=version("click"), pyyaml="1.0", rich="99")
    assert list(unmet_pins(then, today)) == ["click==1.0"]
