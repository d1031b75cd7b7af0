"""What an ok says that it did not try."""


def test_code_that_never_ran_and_the_flags_that_reach_it(workspace, on_two_ranks):
    workspace.write(
        "helpers.py",
        """
        from torch import save

        def keep(state):
            save(state, "last.pt")

        def of_no_use_here(state):
            save(state, "other.pt")
        """,
    )
    run = on_two_ranks(
        """
        import argparse
        from helpers import keep
        parser = argparse.ArgumentParser()
        parser.add_argument("--resume")
        parser.add_argument("--epochs", default=1)
        parser.add_argument("--save-every", default=5)
        args = parser.parse_args()
        if args.resume:
            torch.load(args.resume)
        for epoch in range(args.epochs):
            for step, x in enumerate(DataLoader(range(400)), 1):
                if rank == 1:
                    torch.gather(x, 0, x * 0)
                if step % 50 == 0:
                    dist.reduce(x.cuda(), 0)
                    torch.gather(x, 0, x * 0)
            if (epoch + 1) % args.save_every == 0:
                keep({})
            if rank == 0 and epoch == 3:
                print("halfway")
            if epoch < 7:
                continue
            dist.barrier()
        """
    )

    def at(words):
        return "train.py", workspace.line_of("train.py", words)

    assert run.results == ["ok"]
    assert {(each["path"], each["line"]): each["what"] for each in run.only["unreached"]} == {
        (
            "helpers.py",
            4,
        ): "`save`, skipped by `if (epoch + 1) % args.save_every == 0`; try the script's `--save-every 1`",
        at("torch.load"): "`torch.load`, skipped by `if args.resume`; see the script's `--resume`",
        at("dist.reduce"): "`dist.reduce`, skipped by `if step % 50 == 0`; try `--batches 51`",
        at("dist.barrier"): "`dist.barrier`, skipped by `if epoch < 7`; try the script's `--epochs 8`",
        at("halfway"): "a rank-guarded block, skipped by `if rank == 0 and epoch == 3`; try the script's `--epochs 4`",
    }


def test_the_text_lists_what_no_launch_ran_and_probes_change_nothing(workspace):
    workspace.write("deep.py", "rank = 0" + " + 1" * 1500)
    workspace.write(
        "train.py",
        '''
        """The docstring."""
        from __future__ import annotations
        import os
        import deep

        class Writer:
            """Its own."""
            def __del__(self):
                print(__doc__, Writer.__doc__)

        writer = Writer()
        if os.path.exists("never"):
            writer.save_checkpoint()
        ''',
    )
    run = workspace.show("--launch", "single,dp", "train.py")
    assert run.stdout.count("train.py:13 ") == 1 and "not tried" in run.stdout
    assert run.log("single") == "The docstring. Its own.\n"
    assert run.status == 0
