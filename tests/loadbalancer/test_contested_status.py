"""Backing off from a status that another controller rewrites."""

from msgspec.structs import replace

from nodegate.loadbalancer.contested_status import ContestedStatuses, Pause
from nodegate.loadbalancer.status import Status
from nodegate.model.objects import Condition, Service

WEB = Service(key="a/web", uid="1")
STATUS = Status(("10.0.0.1",), "VIP", Condition("True", "Serving", ""), is_warning=False)
OTHER_STATUS = STATUS._replace(ingress=("10.0.0.2",))


def test_each_undone_write_doubles_the_pause_up_to_ten_minutes():
    contested, now = ContestedStatuses(), 0
    for seconds in (5, 10, 20, 40, 80, 160, 320, 600, 600):
        assert contested.pause_before_writing(WEB, STATUS, now) is None
        contested.written(WEB, STATUS)
        assert contested.pause_before_writing(WEB, STATUS, now) == Pause(now + seconds, has_just_begun=True)
        now += seconds
        assert contested.pause_before_writing(WEB, STATUS, now - 1) == Pause(now, has_just_begun=False)


def test_a_new_status_is_written_during_a_pause_and_starts_the_count_again():
    contested = ContestedStatuses()
    contested.written(WEB, STATUS)
    contested.pause_before_writing(WEB, STATUS, now=0)
    assert contested.pause_before_writing(WEB, OTHER_STATUS, now=1) is None
    contested.written(WEB, OTHER_STATUS)
    assert contested.pause_before_writing(WEB, OTHER_STATUS, now=1).until == 6


def test_a_recreated_or_forgotten_service_is_not_contested():
    contested = ContestedStatuses()
    contested.written(WEB, STATUS)
    assert contested.pause_before_writing(replace(WEB, uid="2"), STATUS, now=0) is None
    contested.forget(WEB.key)
    assert contested.pause_before_writing(WEB, STATUS, now=0) is None
