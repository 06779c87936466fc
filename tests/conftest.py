import jax
import numpy as np
import pytest
from hypothesis import settings
from jax.experimental.compilation_cache import compilation_cache

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=12, database=None)
settings.load_profile("seeded")
TINY_PROGRAMS = {
    "test_em",
    "test_enumeration",
    "test_families",
    "test_fit",
    "test_gaussian_latents",
    "test_refusals",
    "test_restoration_engine",
    "test_robustness",
    "test_sprite_distributions",
    "test_sprites",
    "test_variational_em",
}


@pytest.fixture(scope="session", autouse=True)
def shared_compiled_code(tmp_path_factory, worker_id):
    """One cache for this run's workers, commands and notebooks."""
    own = tmp_path_factory.getbasetemp()
    folder = (own if worker_id == "master" else own.parent) / "compiled"
    options = {
        "jax_compilation_cache_dir": str(folder),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in options.items():
            jax.config.update(name, value)
            patch.setenv(name.upper(), str(value))
        compilation_cache.reset_cache()
        yield


@pytest.fixture(scope="module", autouse=True)
def forget_compiled_code():
    """The whole suite's would take more memory maps than Linux allows a process."""
    yield
    jax.clear_caches()


@pytest.fixture(scope="module", autouse=True)
def compile_quickly(request):
    """Tests of tiny programs spend nearly all their time compiling."""
    jax.config.update("jax_disable_most_optimizations", request.path.stem in TINY_PROGRAMS)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def compilations():
    """A list that grows by one each time XLA compiles."""
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
