"""Which sites must be summed together, over which plate, and in what order."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

from pgm_vision.inference.chunks import Chunks
from pgm_vision.inference.elimination import Scope, Step, plan
from pgm_vision.inference.errors import ProgramError, quoted
from pgm_vision.inference.memory import require_room
from pgm_vision.inference.program.sites import Kind, Plate, Site
from pgm_vision.inference.program.survey import Survey

_GIBBS = 'or sample it with pgv.MCMC(discrete="gibbs")'


@dataclass(frozen=True)
class Term:
    """A site's place in its group.

    Attributes:
        axes: the enumerated latent or the plate on each batch axis of its factor, if any.
        linear: whether it involves the group's Gaussian latents.
    """

    site: Site
    axes: tuple[str | None, ...]
    scope: Scope
    linear: bool

    @property
    def name(self) -> str:
        return self.site.name


@dataclass(frozen=True)
class Group:
    """Sites joined by latents that are summed or integrated. Groups are independent of each other.

    Attributes:
        discrete: the enumerated latents.
        gaussian: the integrated latents, which are treated as one vector.
        plate: a plate that holds every site, so whose items are independent.
        steps: the plan for the tables of the terms that are not linear, in order, followed by
            one table for all those that are.
        item_size: the largest table in that plan, for one item.
    """

    terms: tuple[Term, ...]
    discrete: tuple[Site, ...]
    gaussian: tuple[Site, ...]
    plate: Plate | None
    steps: tuple[Step, ...]
    item_size: int
    chunks: Chunks = field(default_factory=Chunks)

    @property
    def sizes(self) -> dict[str, int]:
        return _sizes([term.site for term in self.terms])

    def term(self, name: str) -> Term:
        return next(term for term in self.terms if term.name == name)


def find_groups(survey: Survey, marginal: Collection[str], along: str | None) -> tuple[Group, ...]:
    """Group the sites, given the latents to sum or integrate. Refuses what cannot be done.

    A group is divided along the plate named `along` if it can be, and else along its largest.
    """
    sites = [s for s in survey.sites.values() if s.kind not in (Kind.PARAM, Kind.BARREN)]
    latents = {site.name: site for site in sites if site.name in marginal}
    for site in sites:
        _check_plates(site, [latents[name] for name in latents if name in site.parents])
    discrete = [name for name, site in latents.items() if site.kind is Kind.DISCRETE]
    depths = _enumeration_depths(discrete, sites)
    plate_rank = max(len(site.batch_shape) for site in sites)
    rank = plate_rank + max(depths.values(), default=0)

    def term(site: Site) -> Term:
        enumerated = site.parents.intersection(discrete)
        names = {-plate_rank - depths[name]: name for name in enumerated}
        names |= {plate.dim: plate.name for plate in site.plates}
        scope = Scope(enumerated, frozenset(plate.name for plate in site.plates))
        linear = bool((site.parents & latents.keys()) - enumerated)
        return Term(site, tuple(names.get(dim) for dim in range(-rank, 0)), scope, linear)

    members: list[list[Site]] = []
    for site in sites:
        shared = site.parents & latents.keys()
        joined = [group for group in members if any(shared & other.parents for other in group)]
        members = [group for group in members if group not in joined]
        members.append([*(other for group in joined for other in group), site])
    return tuple(_group([term(site) for site in group], latents, along) for group in members)


def _enumeration_depths(discrete: list[str], sites: list[Site]) -> dict[str, int]:
    """Each latent's axis, counted leftwards from the plates. Latents that never meet share one."""
    depths: dict[str, int] = {}
    for name in discrete:
        met = {other for site in sites if name in site.parents for other in site.parents}
        taken = {depths[other] for other in met if other in depths}
        depths[name] = min(set(range(1, len(taken) + 2)) - taken)
    return depths


def _check_plates(site: Site, latents: list[Site]) -> None:
    for latent in latents:
        if latent.kind is Kind.DISCRETE and not latent.states:
            raise ProgramError(
                f"Discrete site {latent.name!r} cannot be enumerated: it has no finite list of "
                "scalar values. Use a Categorical over the values that matter, and a plate "
                "instead of .to_event()."
            )
        if missing := sorted(latent.plates - site.plates):
            raise ProgramError(
                f"Site {site.name!r} depends on {latent.name!r} but is outside its plate "
                f"{missing[0].name!r} (dim {missing[0].dim}). Put both in that plate, "
                + (f"{_GIBBS}." if latent.states else "or replace the plate with .to_event().")
            )
        if loose := sorted(plate for plate in site.plates if not plate.declared):
            raise ProgramError(
                f"Axis {loose[0].dim} of site {site.name!r}, of size {loose[0].size}, is in no "
                f"plate, so it is unclear whether its elements share one {latent.name!r}. Declare "
                "it with numpyro.plate, or make it part of the event with .to_event()."
            )


def _sizes(sites: list[Site]) -> dict[str, int]:
    sizes = {plate.name: plate.size for site in sites for plate in site.plates}
    return sizes | {site.name: site.states for site in sites if site.states}


def _group(terms: list[Term], latents: dict[str, Site], along: str | None) -> Group:
    own = [term for term in terms if term.name in latents]
    discrete = tuple(term.site for term in own if term.site.kind is Kind.DISCRETE)
    gaussian = tuple(term.site for term in own if term.site.kind is not Kind.DISCRETE)
    homes = {term.name: term.scope.plates for term in own}
    sizes = _sizes([term.site for term in terms])
    common = frozenset.intersection(*(term.site.plates for term in terms))
    plate = max(common, key=lambda p: (p.name == along, p.size, p.name), default=None)
    keep = frozenset([plate.name] if plate else [])

    scopes = [term.scope for term in terms if not term.linear]
    if gaussian:
        scopes.append(_gaussian_scope(gaussian, [term for term in terms if term.linear], homes))
    steps = plan(scopes, homes, sizes, keep)

    def size(scope: Scope) -> int:
        return math.prod(sizes[name] for name in (scope.latents | scope.plates) - keep)

    largest = max((step.scope for step in steps), key=size)
    require_room(
        size(largest) * min(2, plate.size if plate else 1),
        f"Enumerating {quoted(sorted(largest.latents))} together, in {size(largest):,} entries,",
        f"Let fewer discrete sites meet in one site, give them fewer states, {_GIBBS}.",
    )
    return Group(tuple(terms), discrete, gaussian, plate, steps, size(largest))


def _gaussian_scope(
    gaussian: tuple[Site, ...], terms: list[Term], homes: dict[str, frozenset[str]]
) -> Scope:
    plates = homes[gaussian[0].name]
    discrete = frozenset().union(*(term.scope.latents for term in terms))
    apart = [site.name for site in gaussian if homes[site.name] != plates]
    apart += sorted(name for name in discrete if not homes[name] <= plates)
    if apart:
        raise ProgramError(
            f"Continuous site {gaussian[0].name!r} cannot be integrated out, because it is coupled "
            f"to {quoted(apart)} in another plate. Use pgv.SVI() or pgv.MCMC(). If it is a "
            "parameter, move it out of the data's plates with .to_event()."
        )
    return Scope(discrete, plates)
