"""Files that ranks fight over, and names that come of each rank's own clock."""

import pytest

STAMPS = [
    "time.strftime('%m%d-%H%M')",
    "time.strftime('%H%M%S', time.localtime(time.time()))",
    "str(int(time.time()))",
    "f'{datetime.now():%H%M%S}'",
    "datetime.now().isoformat()",
]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("torch.save({}, 'out')", "two ranks overwrite `out`"),
        ("__import__('shutil').copy('old', 'out')", "two ranks overwrite `out`"),
        ("time.sleep(0.2 * rank); open('out', 'w').close()", "rank 1 writes out at train.py"),
        ("open('out', 'w') if rank == 0 else (time.sleep(0.3), open('out'))", "one rank reads `out`"),
        ("(time.sleep(0.3), open('out', 'w')) if rank == 0 else open('out')", "one rank reads `out`"),
        ("open('old').close() if rank else (time.sleep(0.3), os.remove('old'))", "another removes it"),
    ],
)
def test_a_race_is_found_whoever_wins_it(workspace, on_two_ranks, body, words):
    workspace.write("old", "")
    # The loser of a race lives on here until the winner has had its turn.
    launch = on_two_ranks(f"try: {body}\nfinally: time.sleep(0.5)").only
    assert (launch["result"], launch["rule"]) == ("fault", "file-race")
    assert launch["line"] == workspace.line_of("train.py", body)
    assert words in launch["message"]


def test_files_that_no_two_ranks_fight_over(on_two_ranks):
    run = on_two_ranks(
        """
        import fcntl
        os.makedirs("out", exist_ok=True)
        torch.save({}, f"out/{rank}.pt")
        open("all.log", "a").write("started")
        rank == 0 and torch.save({}, "first.pt")
        DDP(nn.Linear(1, 1).cuda())
        torch.load("first.pt")

        rank == 0 and torch.save({}, "polled.pt") or rank == 0 and os.mkdir("done")
        while not os.path.exists("done"):
            time.sleep(0.01)
        torch.load("polled.pt")
        dist.barrier()

        with open("cache.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            open("cache", "w").close()
        """
    )
    assert run.results == ["ok"], run.stdout


@pytest.mark.parametrize(("groups", "result"), [("[0, 1], [1, 2]", "ok"), ("[1, 2], [0, 1]", "fault")])
def test_order_is_handed_on_through_subgroups(on_two_ranks, groups, result):
    run = on_two_ranks(
        f"""
        groups = [(members, dist.new_group(members)) for members in ({groups})]
        rank == 0 and open("out", "w").close()
        for members, group in groups:
            rank in members and dist.barrier(group)
        rank == 2 and open("out", "w").close()
        """,
        nodes=2,
    )
    assert run.results == [result]


@pytest.mark.parametrize("stamp", STAMPS)
def test_a_shared_name_from_each_ranks_own_clock(on_two_ranks, stamp):
    run = on_two_ranks(
        f"""
        from datetime import datetime
        out = "run-" + {stamp}
        os.makedirs(out, exist_ok=True)
        rank == 0 and torch.save({{}}, out + "/last.pt")
        dist.barrier()
        torch.load(out + "/last.pt")
        """
    )
    assert (run.only["result"], run.only["rule"], run.only["rank"]) == ("fault", "file-race", 1)
    assert "`run-<time>` from its own clock" in run.only["message"]


def test_names_from_the_clock_that_are_agreed_or_not_shared(on_two_ranks):
    run = on_two_ranks(
        """
        import datetime, pickle
        stamp = time.strftime("%H%M%S")
        open(f"{stamp}-rank{rank}.log", "w").close()
        open(f"{stamp}.log", "a").close()
        agreed = [stamp, time.time(), datetime.datetime.now()]
        dist.broadcast_object_list(agreed)
        os.makedirs(agreed[0], exist_ok=True)
        os.makedirs(time.strftime("a%H%M%S", time.localtime(agreed[1])), exist_ok=True)
        os.makedirs(agreed[2].strftime("b%H%M%S"), exist_ok=True)
        os.makedirs(time.strftime("%Y-%m"), exist_ok=True)
        assert type('Timer', (), {'now': time.time})().now() > 0
        assert abs(time.time() - agreed[1]) < 60 and type(agreed[2]) is datetime.datetime
        """
    )
    assert run.results == ["ok"], run.stdout
