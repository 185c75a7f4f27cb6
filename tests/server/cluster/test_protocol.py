import pytest

from server.cluster import operations
from server.cluster.machine import Machine
from server.cluster.slots import bits_of
from tests.server.cluster.simulation import World


def first_slot(host):
    return host.machine.owners.index(host.me)


def test_a_seed_decides_everything():
    def history(seed):
        world = World(seed)
        world.masters[0].stop()
        world.run(5000)
        return [host.disk for host in world.hosts]

    assert history(1) == history(1) != history(2)


@pytest.mark.parametrize("silently", [False, True])
@pytest.mark.parametrize(("timeout", "replicas"), [(500, 1), (1000, 2), (5000, 2), (15000, 1)])
@pytest.mark.parametrize("seed", range(2))
def test_writes_resume_within_two_timeouts(seed, timeout, replicas, silently):
    world = World(seed, replicas=replicas, timeout=timeout)
    world.run(world.chance.randrange(timeout))
    world.masters[0].stop(silently=silently)
    took = world.run_until(
        lambda: world.writer(0) and all(each.machine.is_ok for each in world.running), step=5
    )
    assert timeout < took < 2 * timeout
    world.masters[0].start()
    world.run_until(lambda: world.agrees() or world.masters[0].takes_writes(0), step=5)
    assert world.masters[0].me.master.id == world.writer(0).id


@pytest.mark.parametrize("seed", range(2))
def test_two_masters_that_fail_together_are_replaced_as_quickly(seed):
    world = World(seed, masters=5, timeout=5000)
    slots = [first_slot(host) for host in world.masters[:2]]
    for host in world.masters[:2]:
        host.stop()
    assert world.run_until(lambda: all(map(world.writer, slots))) < 2 * world.timeout


@pytest.mark.parametrize("seed", range(2))
def test_the_replica_with_most_data_wins(seed):
    world = World(seed, replicas=3)
    master, rivals = world.masters[0], world.replicas[::3]
    best = rivals.pop(seed % 3)
    for host in rivals:
        host.lag = 1000
    master.writes.append((world.now, "last"))
    world.run(200)
    master.stop()
    world.run_until(world.agrees)
    world.run_until(lambda: world.writer(0))
    assert world.writer(0) is best


@pytest.mark.parametrize("hindrance", ["stale", "never synced", "forbidden", "no majority"])
def test_a_replica_that_must_not_take_over(hindrance):
    world = World(1, validity_factor=2, replication_ping_ms=0, never_fails_over=hindrance == "forbidden")
    master, replica = world.masters[0], world.replicas[0]
    if hindrance == "stale":
        world.cut = {(master, replica)}
        world.run(4 * world.timeout)
    master.stop()
    if hindrance == "never synced":
        replica.synced_at = None
    if hindrance == "no majority":
        world.masters[1].stop()
    world.run(6 * world.timeout)
    assert replica.me.is_replica
    assert not any(host.machine.is_ok for host in world.running)
    replica.do(operations.fail_over, is_forced=True, skips_vote=hindrance == "no majority")
    world.run(100)
    assert world.masters[2].machine.owners[0].id == replica.id


def test_a_master_in_the_minority_stops_writing_and_comes_back_as_a_replica():
    world = World(1)
    master = world.masters[0]
    world.isolate(master)
    assert world.run_until(lambda: not master.takes_writes(0)) < 2 * world.timeout
    world.run_until(lambda: world.writer(0))
    world.cut.clear()
    world.run_until(lambda: world.agrees() or master.takes_writes(0), step=5)
    assert master.me.master.id == world.replicas[0].id


def test_a_master_that_restarts_alone_takes_no_writes():
    world = World(1, timeout=15000)
    world.isolate(master := world.masters[0])
    master.stop()
    master.start()
    for _ in range(40):
        world.run(500)
        assert not master.takes_writes(0)


def test_one_nodes_suspicion_is_no_failure():
    world = World(1)
    first, second, _ = world.masters
    world.cut = {(first, second), (second, first)}
    world.run(5 * world.timeout)
    assert first.view_of(second).seems_down
    assert not any(node.has_failed for host in world.hosts for node in host.machine.nodes.values())
    assert all(host.machine.is_ok for host in world.hosts)


def test_a_master_is_replaced_if_a_new_node_takes_its_address():
    world = World(1)
    (master := world.masters[0]).stop()
    master.disk = ""
    master.start()
    assert world.run_until(lambda: world.writer(0)) < 2 * world.timeout
    assert world.writer(0) is world.replicas[0]


@pytest.mark.parametrize("seed", range(4))
def test_a_planned_failover_loses_no_write(seed):
    """WAIT 1 would have confirmed each of these writes, since the other replica does not lag."""
    world, written = World(seed, replicas=2), []
    world.longest_delay, world.loss = 40, 0.05 * (seed % 2)
    heir = world.replicas[0]
    heir.lag = 600

    def write_until_taken_over():
        writers = [host for host in world.hosts if host.takes_writes(0)]
        assert len(writers) <= 1
        for host in writers:
            written.append((world.now, len(written)))
            host.writes.append(written[-1])
        if len(written) > 100 and heir.me.is_replica and not heir.machine.manual and heir.me.master.link:
            heir.do(operations.fail_over)
        return heir.me.is_master and world.agrees()

    world.run_until(write_until_taken_over, step=10)
    assert heir.writes == written


def test_a_master_writes_again_after_a_handover_that_led_nowhere():
    world = World(1)
    master, replica = world.masters[0], world.replicas[0]
    replica.lag = 10**9
    master.writes.append((world.now, "never arrives"))
    replica.do(operations.fail_over)
    world.run_until(lambda: not master.takes_writes(0))
    world.run_until(lambda: master.takes_writes(0))
    assert replica.me.is_replica
    assert replica.machine.manual is None


@pytest.mark.parametrize("seed", range(6))
def test_the_cluster_heals_after_partitions_crashes_and_lost_messages(seed):
    world = World(seed, replicas=1 + seed % 2, timeout=1000, validity_factor=0)
    chance = world.chance
    for _ in range(10):
        world.loss, world.longest_delay = chance.choice([0, 0.05, 0.3]), chance.choice([5, 100, 600])
        host = chance.choice(world.hosts)
        match chance.randrange(6):
            case _ if not host.machine:
                host.start()
            case 0:
                host.stop(silently=chance.random() < 0.5)
            case 1:
                world.isolate(*chance.sample(world.hosts, chance.randint(1, 3)))
            case 2:
                world.cut |= {tuple(chance.sample(world.hosts, 2)) for _ in range(6)}
            case 3 | 4 if host.me.master:
                host.do(operations.fail_over, is_forced=True)
            case _:
                world.cut.clear()
        world.run(chance.randrange(2500))
    world.loss, world.longest_delay, world.cut = 0, 5, set()
    for host in world.hosts:
        if not host.machine:
            host.start()
    world.run_until(world.agrees)
    assert sorted(host.me.slots.bit_count() for host in world.hosts if host.me.is_master) == [
        5461,
        5461,
        5462,
    ]


@pytest.mark.parametrize("seed", range(2))
def test_moved_slots_become_known_everywhere(seed):
    world = World(seed)
    world.longest_delay, world.loss = 50, 0.1
    source, target, _ = world.masters
    for slot in range(5):
        target.do(operations.import_slot, slot, source.id)
        source.do(operations.migrate_slot, slot, target.id)
        target.do(operations.give_slot, slot, target.id)
        world.run(world.chance.randrange(300))
    world.run_until(world.agrees)
    assert target.me.slots & 31 == source.dropped == bits_of(range(5))


def test_a_forgotten_node_stays_forgotten_everywhere():
    world = World(1)
    gone = world.replicas[0]
    world.masters[1].do(operations.forget, gone.id)
    world.run(2 * world.timeout)
    assert [host for host in world.hosts if host.view_of(gone)] == [gone]
    gone.do(operations.reset, is_hard=True)
    world.meet(world.masters[0], gone)
    world.run_until(world.agrees)
    assert gone.me.is_master


def test_a_spare_replica_moves_to_a_master_that_has_lost_its_own():
    world = World(1, replicas=2)
    for host in world.replicas[::3]:
        host.stop()
    world.run(10_000)
    world.run_until(world.agrees)
    masters = [host.me.master.id for host in world.running if host.me.master]
    assert masters.count(world.masters[0].id) == 1


def test_publications_reach_the_cluster_or_the_shard():
    world = World(1)
    world.masters[0].do(Machine.publish, b"all", b"1", is_sharded=False)
    world.masters[0].do(Machine.publish, b"shard", b"2", is_sharded=True)
    world.run(50)
    everyone = [(b"all", b"1")]
    expected = [[], everyone, everyone, [*everyone, (b"shard", b"2")], everyone, everyone]
    assert [host.delivered for host in world.hosts] == expected
