"""A program of patches given others like them, applied to each group of look-alikes nearby."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int
from numpyro.infer.util import log_density

from pgm_vision.distributions.patches import lattice
from pgm_vision.inference.kernels import kernel
from pgm_vision.inference.program.staging import Staged, stage
from pgm_vision.inference.restoration import overlap
from pgm_vision.inference.restoration.overlap import Batches, Excess, Flat, Volume, Wanted

_BATCH = 64  # groups
_BLOCK = 8  # this many by this many groups share one window of candidates
_GROUP = -3, -1  # the axes of its members and their pixels
_RESOLUTION = 1e-5  # the least share of a patch's power that float32 can tell from none
_FRAMES = 5  # that a window spans


class Neighbours(eqx.Module):
    """Groups of `members` patches, each gathered around one of a lattice `stride` apart.

    Attributes:
        score: the gradient of the program's log density in the patches.
        reach: how far to look, in pixels.
        channels: how many of the opponent channels to treat, if not all.
        weighted: whether a group counts for more if it varies less, so leaves less noise in.
    """

    score: Staged
    patch: tuple[int, ...] = eqx.field(static=True)
    members: int = eqx.field(static=True)
    stride: int = eqx.field(static=True)
    reach: int = eqx.field(static=True)
    channels: int | None = eqx.field(static=True)
    weighted: bool = eqx.field(static=True)

    @classmethod
    def of(
        cls,
        program: Callable[..., Any],
        space: tuple[int, ...],
        patch: tuple[int, ...],
        *,
        members: int,
        stride: int = 5,
        channels: int | None = None,
        weighted: bool = False,
    ) -> Neighbours:
        """Read `program(patches, examples, noise)`, for pictures of (frames, height, width)."""
        reach = 20 if space[0] == patch[0] else 8
        places = np.minimum(np.subtract(space, patch) + 1, [_FRAMES, reach, reach])
        members = min(members, int(places.prod()))

        def score(patches: Array, examples: Array, noise: Array) -> Array:
            return jax.grad(lambda x: log_density(program, (x, examples, noise), {}, {})[0])(
                patches
            )

        group = jax.ShapeDtypeStruct((members, np.prod(patch)), jnp.float32)
        staged, _ = stage(score, group, group, jax.ShapeDtypeStruct((), jnp.float32))
        return cls(staged, patch, members, stride, reach, channels, weighted)

    def excess(
        self, guide: Volume, pilot: Volume, level: float, wanted: Wanted, turn: int
    ) -> Excess:
        blocks, fresh = self._blocks(pilot.shape[1:], turn)
        fresh &= overlap.touching(wanted, blocks, self.patch)
        most = len(self._blocks(np.add(pilot.shape[1:], (0, self.stride, self.stride)), 0)[0])
        blocks, fresh = blocks[fresh.any(1)], fresh[fresh.any(1)]
        found = _search(
            self, jnp.asarray(guide), overlap.in_batches(blocks, most, 1)[:, 0], len(blocks)
        )
        groups, most = np.asarray(found)[: len(blocks)][fresh], most * _BLOCK**2
        batches = Batches.of(groups, np.ones(groups.shape[:2]), most, _BATCH)
        examples = jnp.asarray(pilot)
        return lambda picture, linear=False: _excess(
            self, jnp.asarray(picture), examples, batches, level
        )

    def _blocks(self, space: Any, turn: int) -> tuple[np.ndarray, np.ndarray]:
        """The lattice's corners in blocks of neighbours, and which are not mere padding."""
        axes = zip(
            space, self.patch, (1, self.stride, self.stride), overlap.phases(turn), strict=True
        )
        grid = np.stack(np.meshgrid(*(lattice(*axis) for axis in axes), indexing="ij"), -1)
        padding = [(0, 0), *((0, -size % _BLOCK) for size in grid.shape[1:3]), (0, 0)]

        def blocked(array: np.ndarray) -> np.ndarray:
            frames, height, width, last = array.shape
            array = array.reshape(frames * height // _BLOCK, _BLOCK, width // _BLOCK, _BLOCK, last)
            return array.swapaxes(1, 2).reshape(-1, _BLOCK**2, last)

        fresh = np.pad(np.ones_like(grid[..., :1], bool), padding)
        return blocked(np.pad(grid, padding, "edge")), blocked(fresh)[..., 0]


@kernel
def _search(
    prior: Neighbours, guide: Array, blocks: Int[Array, "blocks size 3"], count: int
) -> Int[Array, "blocks size members 3"]:
    """The nearest patches in brightness, by one matrix product for each block."""
    brightness = overlap.in_opponent_colours(guide)[0]
    patch, reach = np.array(prior.patch), np.array([_FRAMES // 2, prior.reach, prior.reach])
    room = np.array(brightness.shape) - patch + 1
    span = np.minimum(room, 2 * reach + 1 + np.array([0, 1, 1]) * (_BLOCK - 1) * prior.stride)
    span, extent = tuple(span.tolist()), (span + patch - 1).tolist()

    def search(block: Array, found: Array) -> Array:
        origin = jnp.clip(blocks[block, 0] - reach, 0, room - np.array(span))
        window = jax.lax.dynamic_slice(brightness, origin, extent)
        window -= window.mean()
        shifted = [
            jax.lax.slice(window, at, np.add(at, span).tolist()) for at in np.ndindex(*patch)
        ]
        candidates = jnp.stack(shifted).reshape(patch.prod(), -1)
        own = jnp.ravel_multi_index(tuple((blocks[block] - origin).T), span, mode="clip")
        nearness = candidates[:, own].T @ candidates - jnp.square(candidates).sum(0) / 2
        nearness = jnp.where(own[:, None] == jnp.arange(candidates.shape[1]), jnp.inf, nearness)
        best = jax.lax.top_k(nearness, prior.members)[1]
        return found.at[block].set(origin + jnp.stack(jnp.unravel_index(best, span), -1))

    return jax.lax.fori_loop(
        0, count, search, jnp.zeros((*blocks.shape[:2], prior.members, 3), int)
    )


@kernel
def _excess(
    prior: Neighbours, picture: Array, pilot: Array, batches: Batches, level: float
) -> tuple[Array, Array]:
    planes = overlap.in_opponent_colours(pilot)[: prior.channels]
    score = jax.vmap(jax.vmap(prior.score, (1, 1, None), 1), (0, 0, 0))

    def noise_in(batch: Array, patches: Flat) -> tuple[Flat, Array]:
        examples = overlap.flat_patches(planes, batches.corners[batch], prior.patch, _GROUP)
        power = jnp.square(examples).sum(-1).mean((1, 2))
        variance = jnp.maximum(level**2, _RESOLUTION * power)
        weights = 1 / (0.1 + prior.weighted * examples.var(1).mean((1, 2)) / variance)
        return -(level**2) * score(patches, examples, variance), weights

    return overlap.overlap_add(picture, batches, prior.patch, _GROUP, noise_in, prior.channels)
