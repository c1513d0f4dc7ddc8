from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callboard.protocol import FrameError, JsonRpcLineCodec

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=6)
ids = st.integers() | st.text()
version = {"jsonrpc": st.just("2.0")}
messages = st.one_of(
    st.fixed_dictionaries(
        version | {"method": st.text()}, optional={"id": ids, "params": st.lists(values, max_size=3)}
    ),
    st.fixed_dictionaries(version | {"id": ids, "result": values}),
    st.fixed_dictionaries(
        version
        | {
            "id": ids | st.none(),
            "error": st.fixed_dictionaries({"code": st.integers(), "message": st.text()}),
        }
    ),
)
cuts = st.lists(st.integers(0, 400))
PING = b'{"jsonrpc":"2.0","method":"ping"}'


def fed(data, cuts, limit=2**20):
    codec, edges = JsonRpcLineCodec(limit), [0, *sorted(cuts), None]
    found = [item for start, end in pairwise(edges) for item in codec.feed(data[start:end])]
    return [str(item) if isinstance(item, FrameError) else item for item in found]


@given(st.lists(messages, max_size=4), cuts)
def test_messages_survive_any_chunking(sent, cuts):
    data = b"".join(map(JsonRpcLineCodec().encode, sent))
    assert data.count(b"\n") == len(sent)
    assert fed(data, cuts) == fed(data, range(len(data))) == sent


@given(st.lists(st.binary(max_size=90) | st.sampled_from([PING, b"\n", b"\r\n"])), cuts)
def test_junk_gives_the_same_errors_however_it_is_cut_and_spares_the_next_frame(pieces, cuts):
    data = b"".join(pieces) + b"\n" + PING + b"\r\n"
    found = fed(data, cuts, len(PING))
    assert found == fed(data, [], len(PING))
    assert found[-1] == {"jsonrpc": "2.0", "method": "ping"}


@pytest.mark.parametrize(
    ("frame", "says"),
    [
        (b"[" + PING + b"]", "batches"),
        (b'{"jsonrpc":"2.0",\n"method":"a"}', "line break"),
        *((b'{"jsonrpc":"2.0","method":"a","id":%s}' % id, "id must") for id in (b"null", b"true", b"1.0")),
        (b'{"jsonrpc":"2.0","id":null,"result":1}', "id must"),
        (b'{"jsonrpc":"2.0","id":1,"result":1,"error":{}}', "exactly one"),
        (b'{"jsonrpc":"2.0","id":1,"error":"no"}', "code"),
        (b'{"jsonrpc":"2.0","id":1,"result":NaN}', "not UTF-8 JSON"),
        (b'{"jsonrpc":"2.0","method":"\xff"}', "not UTF-8 JSON"),
        (b'{"method":"a"}', "2.0"),
        pytest.param(b"[" * 50_000, "not UTF-8 JSON", id="deep"),
    ],
)
def test_bad_frames_are_refused(frame, says):
    with pytest.raises(FrameError, match=says):
        JsonRpcLineCodec().decode(frame)


def test_oversized_frame_is_refused_before_it_ends_and_never_written():
    codec = JsonRpcLineCodec(max_frame_bytes=100)
    assert "limit of 100" in str(codec.feed(b"x" * 200)[0])
    assert codec.feed(b"x" * 200) == []
    with pytest.raises(FrameError, match="limit of 100"):
        codec.encode({"jsonrpc": "2.0", "method": "x" * 200})


def test_stream_that_ends_inside_a_frame_is_an_error():
    codec = JsonRpcLineCodec()
    codec.feed(PING[:9])
    with pytest.raises(FrameError, match="ended inside"):
        codec.finish()
