import sys

from ageval.instrument import audit


def test_a_listener_hears_its_events_with_their_frame_until_it_is_removed():
    heard = []

    def listener(event, arguments, frame):
        heard.append((event, arguments, frame is here))

    here = sys._getframe()
    with audit.listening(["test.wanted"], listener):
        sys.audit("test.wanted", 1)
        sys.audit("test.other", 2)
    sys.audit("test.wanted", 3)
    assert heard == [("test.wanted", (1,), True)]
