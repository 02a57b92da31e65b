"""A family by its name."""

from stanglm.errors import StanglmError, listing, require_choice
from stanglm.model.families.record import FAMILIES, Family
from stanglm.model.families.zeros import with_zeros


def find_family(name: str, link: str | None = None, zeros: str | None = None) -> Family:
    require_choice("family", name, sorted({family.name for family in FAMILIES}))
    links = {family.link.name: family for family in FAMILIES if family.name == name}
    if link is not None and link not in list(links):
        raise StanglmError(f"The {name} family has no link {link!r}. Choose from {listing(links)}.")
    family = links[link or next(iter(links))]
    return family if zeros is None else with_zeros(family, zeros)
