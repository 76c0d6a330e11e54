"""The index of frontends, from which stale flows are found."""

from nodegate.model.objects import Port
from nodegate.services import stale_backends
from nodegate.services.backends import Backend
from nodegate.services.frontends import Frontend, FrontendKey, Frontends
from nodegate_dataplane.nft.ruleset import Ruleset

KEY = FrontendKey(4, "10.0.0.1", Port("udp", 53))


def test_a_frontend_that_was_planned_again_with_no_change_still_goes_with_its_service():
    frontends = Frontends(Ruleset())
    for _ in range(2):  # As when only the Service's status has changed.
        frontends.put("a/dns", (Frontend("a/dns", KEY, (Backend("10.42.0.2", 53),)),))
    frontends.take_changed()
    frontends.put("a/dns", ())
    assert frontends.by_key == {}
    assert stale_backends.frontends_with_stale_flows(frontends.take_changed(), frontends.by_key) == [KEY]
