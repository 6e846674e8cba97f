"""Each example checks its own results against plain JAX. The docs' examples run too."""

import doctest
import importlib
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import jaxmask as jm

ROOT = Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def _default_promotion():
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


@pytest.mark.parametrize(
    "name", ["token_merge", "multimodal", "top_k", "unpad", "kv_cache", "graph"]
)
def test_example(name, capsys):
    if name == "multimodal":
        pytest.importorskip(
            "flax.nnx", reason="Flax can lag behind the newest jax", exc_type=ImportError
        )
    importlib.import_module(f"examples.{name}").main()
    assert "plain JAX" in capsys.readouterr().out


@pytest.mark.parametrize("name", sorted(set(jm.__all__) - {"Selection"}))
def test_docstring(name):
    names = {"jm": jm, "jax": jax, "jnp": jnp}
    test = doctest.DocTestParser().get_doctest(getattr(jm, name).__doc__, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted > 0 and failed == 0


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_page(page):
    """Its Python blocks run, and the files that it links to exist."""
    text, names = page.read_text(), {"jm": jm, "jax": jax, "jnp": jnp}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, names)
    for link in re.findall(r"\]\((?!http)([^)#\s]+\.\w+)", text):
        assert (page.parent / link).exists(), link


def test_every_public_name_is_in_the_reference():
    reference = (ROOT / "docs/api.md").read_text()
    assert [name for name in jm.__all__ if f"`{name}" not in reference] == []


def test_main_module():
    output = subprocess.check_output([sys.executable, "-m", "jaxmask"], text=True)
    assert re.search(r"It will run: +the \w+ kernels", output)
