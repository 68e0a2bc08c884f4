"""The launch sites of one kernel, as the reader hands them on."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from raceproof.host import build, terms
from raceproof.host.sites import LaunchSite


@dataclass
class KernelSites:
    covering: list[LaunchSite] = field(default_factory=list)
    followed: list[LaunchSite] = field(default_factory=list)
    has_unread: bool = False  # it may also be launched in ways that were not read
    unread_may_share: bool = False  # and code in sight may then pass it two pointers into one buffer

    def doubts(self) -> int:
        return sum(map(_has_guessed_sharing, self.covering)) + self.unread_may_share


def _has_guessed_sharing(site: LaunchSite) -> bool:
    for pair in site.sharing_pairs():
        (base, offset), (other_base, other_offset) = map(terms.split_pointer, pair)
        if base is not other_base or any(each.is_lost for each in build.difference(offset, other_offset)):
            return True
    return False


def by_kernel(site: LaunchSite) -> Iterator[LaunchSite]:
    """One site for each kernel that it chooses among."""
    for case, kernel in build.alternatives(site.kernel, 256) or [(terms.TRUE, site.kernel)]:
        yield site._replace(kernel=kernel, facts=(*site.facts, *build.conjuncts(case) * (case is not terms.TRUE)))
