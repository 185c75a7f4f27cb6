"""An archive answers for a moment rightly or not at all, however slow the link, and across a failover."""

import pytest

from tests.support.following import following, now_ms, pass_ms, recovered, segments_of
from tests.support.live import on_loopback, serving
from tests.support.logs import values_in
from tests.support.programs import aoftool, rdbtool
from tests.support.proxy import proxied
from tests.support.rdbserver import info, wait_for
from tests.support.sentinels import watching
from tests.support.servers import REDIS_7_4, VALKEY_9_1

LONGEST_LAG_MS = 100


def count_up(server, rounds, each=60):
    """Gives the moments just before and after each round of INCRs, with the count after it."""
    history = []
    for _ in range(rounds):
        before = now_ms()
        count = server(
            "EVAL", f"for n = 1, {each} do redis.call('INCR', 'n') end return redis.call('GET', 'n')", 0
        )
        history.append((before, now_ms(), int(count)))
        pass_ms(20)
    return history


def accepted_moments(archive, history):
    """Checks each moment that the archive accepts."""
    accepted = 0
    for _, moment, count in history[10::5]:
        if (found := recovered(archive, moment + 1)) is not None:
            least = max((n for _, done, n in history if done < moment - LONGEST_LAG_MS), default=0)
            assert least <= int(found.get("n", 0)) <= count
            accepted += 1
    return accepted


@pytest.mark.parametrize(
    "link", [{"tls": True}, {"rate": 30_000}, {"tls": True, "rate": 60_000}], ids=lambda link: "+".join(link)
)
def test_times_do_not_lag_with_the_stream(link, archive):
    with (
        serving(REDIS_7_4) as server,
        proxied(server, **link) as proxy,
        following(proxy.url, archive, *proxy.flags) as follower,
    ):
        follower.catch_up(server)
        history = count_up(server, 100)
        flushed = now_ms(), server("FLUSHALL") and now_ms()
        follower.catch_up(server)
    (flush,) = aoftool("dump", archive, "--format", "jsonl", "--command", "flushall").lines
    report = aoftool("inspect", archive, "--json").json
    assert flushed[0] <= flush["time_ms"] <= flushed[1] + report["lag_ms"] or report["gaps"]
    assert accepted_moments(archive, history) > 5


def test_a_backlog_makes_the_archive_old(archive):
    with serving(REDIS_7_4) as server, proxied(server) as proxy, following(proxy.url, archive) as follower:
        follower.catch_up(server)
        proxy.rate = 14_000
        server("SET", "large", "x" * 500_000)
        written = now_ms()
        count_up(server, 100)
        aoftool("verify", archive, "--max-age", "1500ms", expect=1)
        assert recovered(archive, written + 1) is None
        proxy.rate = None
        follower.catch_up(server)
    assert len(recovered(archive, written + 1000)["large"]) == 500_000


def test_a_distant_server_is_refused_only_around_its_writes(archive, out):
    with (
        serving(REDIS_7_4) as server,
        proxied(server, delay=0.15) as proxy,
        following(proxy.url, archive) as follower,
    ):
        follower.catch_up(server)
        server("SET", "a", 1)
        just_after = now_ms() + 1
        quiet = follower.catch_up(server)
        pass_ms(1000)
        follower.stop()
    assert (recovered(archive, just_after), recovered(archive, quiet)) == (None, {"a": "1"})
    hint = rdbtool("dump", archive, "--as-of", just_after, "--json", "-o", "x", expect=2).json["error"][
        "hint"
    ]
    aoftool("replay", archive, "--before", hint.split("--before ")[1].partition("`")[0], "-o", out)
    assert values_in(out) == {}


def test_writes_during_the_transfer_of_a_base_have_their_times(archive):
    with serving(REDIS_7_4, rdb_key_save_delay=20_000) as server:
        server("DEBUG", "POPULATE", 100)
        with following(server.url, archive) as follower:
            wait_for(lambda: info(server, "rdb_bgsave_in_progress") == "1")
            history = count_up(server, 60)
            follower.catch_up(server)
    assert accepted_moments(archive, history) > 3


@pytest.mark.parametrize("has_lost_write", [False, True])
@pytest.mark.parametrize("release", [REDIS_7_4, VALKEY_9_1], ids=str)
def test_a_replaced_master_answers_for_no_later_moment(release, has_lost_write, archive):
    with (
        on_loopback(release) as old,
        on_loopback(release, old) as new,
        watching(release, old.port) as sentinel,
        following(sentinel.url, archive, "--sentinel", "main") as follower,
    ):
        sentinel("SENTINEL", "DEBUG", "PUBLISH-PERIOD", 2000)  # The old master then lives on for 8 seconds.
        old("SET", "a", "old")
        wait_for(lambda: new("GET", "a"))  # After a diskless sync, the stream can start up to a second late.
        before = follower.catch_up(old)
        pass_ms(300)
        sentinel.fail_over(new.port)
        wait_for(lambda: new.role() == b"master")
        new("SET", "a", "new")
        written = now_ms() + 1
        old(*(("SET", "lost", 1) if has_lost_write else ("PUBLISH", "news", 1)))
        # The two masters can have the same offset by chance, so the offset cannot show which one it follows.
        wait_for(lambda: info(new, "master_replid") in segments_of(archive)[-1].values())
        after = follower.catch_up(new)
        assert old.role() == b"master"
        follower.stop()
        assert info(new, "sync_full") == "0" or has_lost_write
    assert (recovered(archive, before), recovered(archive, after)) == ({"a": "old"}, {"a": "new"})
    assert all(recovered(archive, each) in (None, {"a": "new"}) for each in range(written, after, 50))
    (gap,) = aoftool("inspect", archive, "--json").json["gaps"][-1:]
    assert before <= gap["first_ms"] < written


def test_a_failover_that_it_hears_of_only_after_a_restart(archive):
    with on_loopback(REDIS_7_4) as old, on_loopback(REDIS_7_4, old) as new:
        with following(old.url, archive) as follower:
            old("SET", "a", "old")
            follower.catch_up(old), old("WAIT", 1, 0), pass_ms(2100)
            new("REPLICAOF", "NO", "ONE"), new("SET", "a", "new")
            written = pass_ms(1)
            old("SET", "lost", 1), follower.catch_up(old)
        assert recovered(archive, written) != {"a": "new"}
        with following(new.url, archive) as follower:
            follower.catch_up(new)
    assert recovered(archive, written) is None


def test_a_crash_that_goes_back_to_an_old_dump_takes_no_history_away(archive):
    with serving(REDIS_7_4) as server, following(server.url, archive) as follower:
        follower.catch_up(server)
        server("SET", "a", "saved"), server("SAVE"), server("SET", "a", "lost in the crash")
        moment = follower.catch_up(server)
        assert values_in(archive, "--as-of", "now") == {"a": "lost in the crash"}
        server.crash_and_recover()
        wait_for(lambda: sum(bool(each["base"]) for each in segments_of(archive)) == 2)
        follower.catch_up(server)
    assert (recovered(archive, moment), values_in(archive)) == ({"a": "lost in the crash"}, {"a": "saved"})
