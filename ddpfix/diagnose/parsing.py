"""The failures that a log's tokens tell of."""

from __future__ import annotations

import builtins
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from ddpfix.diagnose.errors import UNKNOWN_ERROR, known_error
from ddpfix.diagnose.failure import Collective, Failure, Frame, Job, first_failure
from ddpfix.diagnose.tokens import Token, Writer, tokens_of

_TEXT_LINES = 8
"""How many lines after a frame or a message can belong to it."""
_LONGEST_GAP = 100
"""How many lines of other output a traceback can have in one place."""
_MOST_FRAMES = 100
"""Of a deeper stack, the innermost are kept, and the one that names the script."""
_OTHER_EXCEPTION = re.compile(r"([a-z_]\w*\.)+[A-Za-z]+: .*|([a-z_]\w*\.)+[A-Z]\w+|([A-Z][a-z]+){2,}(: .*)?")
_RERAISED = re.compile(r"Caught \w+ (in [^.]+)")
_SIGNALS = {6: "SIGABRT", 7: "SIGBUS", 9: "SIGKILL", 11: "SIGSEGV"}  # Linux's, wherever this runs


def read_job(lines: Iterable[str]) -> Job | None:
    """None if the lines show no failure."""
    parser = _Parser()
    for line in lines:
        for writer, token in tokens_of(line):
            parser.read(writer, token)
    return parser.finish()


@dataclass
class _Stream:
    """The output of one writer, which may be several ranks that the log does not tell apart."""

    writer: Writer
    failure: Failure | None = None
    """The latest. It is open until it has a message."""
    also_open: int = 0
    """How many more tracebacks began while it was open."""
    announcement: re.Match[str] | None = None
    """A token that says what the next traceback is."""
    latest: Frame | Failure | None = None
    """What a line of other text may belong to."""
    gap: int = 0
    """The lines of other text since the last token."""
    suffix: str = ""
    """For the next message, as in " (in replica 0 on device 0)"."""

    @property
    def open_failure(self) -> Failure | None:
        return self.failure if self.failure and not self.failure.message and self.gap < _LONGEST_GAP else None


@dataclass
class _Parser:
    failures: dict[Failure, Writer] = field(default_factory=dict)
    streams: dict[Writer, _Stream] = field(default_factory=dict)
    waiting: dict[int, Collective] = field(default_factory=dict)
    timeout: Failure | None = None
    """The first that NCCL's watchdog reports."""
    has_whole_stack: bool = False
    script: str | None = None
    is_in_root_cause: bool = False
    root_rank: int | None = None

    def read(self, writer: Writer, token: Token) -> None:
        stream = self.streams.get(writer) or self.streams.setdefault(writer, _Stream(writer))
        match, text = token
        if match is None:
            self._text(stream, text)
            return
        match match.lastgroup:
            case "chained" | "ignored" | "fatal":
                stream.announcement = match
            case "traceback":
                self._traceback(stream, is_reraised=bool(match["original"]))
            case "frame":
                self._frame(stream, _frame_of(match), text)
            case "rich" if stream.open_failure:
                self._frame(stream, _frame_of(match), "")
            case "exception":
                self._exception(stream, match, text)
            case "watchdog":
                self._watchdog(stream, match, text)
            case "nccl" if self.timeout and not self.has_whole_stack:  # innermost first, and one for each rank
                self.has_whole_stack = match[0].startswith("#0 ") and bool(self.timeout.frames)
                self.timeout.frames[:0] = [] if self.has_whole_stack else [_frame_of(match)]
            case "usage":
                self.script = self.script or match["program"]
                self.failures[Failure(f"error: {text}", is_fatal=True)] = writer
            case "exit":
                self._exit(int(match["status"]), int(match["local_rank"]))
            case "script":
                self.script = self.script or match["name"]
            case "root_cause":
                self.is_in_root_cause = True
            case "summary" if self.is_in_root_cause and self.root_rank is None:
                self.root_rank = int(match["global_rank"])

    def finish(self) -> Job | None:
        for stream in self.streams.values():
            _close(stream)
        printed = [failure for failure in self.failures if failure.message]  # a mere stack, as of a warning, has none
        failure = first_failure(printed)
        if failure is None:
            return None
        last = next(last for last in printed if failure in last.chain())
        writer = self.failures[last]
        ranks = failure.rank, writer.rank, self.root_rank, writer.label
        failure.rank = next((rank for rank in ranks if rank is not None), None)
        waiting = defaultdict(list)
        for rank, collective in sorted(self.waiting.items()) if failure.error.kind == "timeout" else ():
            waiting[collective].append(rank)
        was_caught = failure.error.kind == "error" and bool(last.frames) and last.was_caught and self.root_rank is None
        return Job(failure, self._script(last, printed), dict(waiting), may_have_gone_on=was_caught)

    def _script(self, failure: Failure, printed: list[Failure]) -> str | None:
        """The outermost frame of a parent that spawned the ranks, or of the rank; else the launcher's word."""
        whole = [*(each for each in printed if each.error.kind == "launcher"), *[failure] * (not failure.was_caught)]
        paths = (frame.path for each in whole for frame in each.frames if not frame.is_installed)
        return next((path for path in paths if path.endswith(".py")), self.script)

    def _start(self, stream: _Stream) -> Failure:
        stream.failure = failure = Failure(is_fatal=stream.writer.rank is not None)
        stream.latest, stream.gap, stream.suffix = None, 0, ""
        self.failures[failure] = stream.writer
        return failure

    def _traceback(self, stream: _Stream, *, is_reraised: bool) -> None:
        _close(stream)
        earlier, announcement, stream.announcement = stream.failure, stream.announcement, None
        if is_reraised and earlier:  # in a replica or a loader's worker, whose frames go on from the caller's
            where = _RERAISED.search(earlier.message)
            earlier.message, stream.suffix, stream.latest = "", f" ({where[1]})" if where else stream.suffix, None
        elif stream.open_failure and not announcement:
            stream.also_open += 1
        else:
            failure, stream.also_open = self._start(stream), 0
            if announcement is None:
                return
            if announcement.lastgroup == "fatal":
                failure.rank, failure.is_fatal = _number(announcement["process"]), True
            elif announcement.lastgroup == "ignored" or (earlier and earlier not in self.failures):
                del self.failures[failure]
            elif earlier and earlier.message:
                failure.context, failure.rank = earlier, earlier.rank
                failure.is_fatal |= earlier.is_fatal
                del self.failures[earlier]

    def _frame(self, stream: _Stream, frame: Frame, text: str) -> None:
        failure = stream.open_failure or self._start(stream)  # a header may be cut off
        if frame not in failure.frames:  # ranks that write at once repeat each other
            failure.frames.append(frame)
            del failure.frames[1:-_MOST_FRAMES]
        stream.latest, stream.gap = failure.frames[failure.frames.index(frame)], 0
        if text:
            self._text(stream, text.strip())

    def _exception(self, stream: _Stream, match: re.Match[str], text: str) -> None:
        name = match["exception"]
        if name == name[: len(name) // 2] * 2:  # Python writes the name, the colon and the text one by one
            name, text = name[: len(name) // 2], text.replace(": : ", ": ", 1)
        is_known = hasattr(builtins, name) or known_error(name + text) is not UNKNOWN_ERROR
        if failure := stream.open_failure:
            self._finish(stream, failure, name + text)
        elif is_known and match.start() == 0 and not name.startswith("nccl"):  # NCCL's own follows torch's
            self._finish(stream, self._start(stream), name + text)
        else:
            self._text(stream, name + text)

    def _finish(self, stream: _Stream, failure: Failure, message: str) -> None:
        failure.message = message + stream.suffix
        if stream.also_open:  # whose frames were whose is not known, so each traceback gets them all
            stream.also_open -= 1
            self._start(stream).frames.extend(failure.frames)
        stream.latest, stream.gap = failure, 0

    def _watchdog(self, stream: _Stream, match: re.Match[str], text: str) -> None:
        rank = _number(match["group_rank"]) if stream.writer.rank is None else stream.writer.rank
        if rank is not None:
            collective = Collective(match["operation"], _number(match["number"]), _number(match["elements"]))
            self.waiting.setdefault(rank, collective)
        if isinstance(stream.latest, Failure) and stream.latest.message.endswith(":") and not stream.gap:
            stream.latest.message += f" {match['timeout']}{text}"
        elif self.timeout is None:
            self.timeout = Failure(match["timeout"] + text, rank)
            self.failures[self.timeout] = stream.writer

    def _exit(self, status: int, local_rank: int) -> None:
        """SIGTERM is how a job is stopped, and SIGABRT how the watchdog ends it."""
        if status != -15 and not (status == -6 and self.waiting):
            how = f"killed by {_SIGNALS.get(-status, f'signal {-status}')}" if status < 0 else f"exit status {status}"
            self.failures[Failure(f"The process ended: {how}")] = Writer(label=local_rank)

    def _text(self, stream: _Stream, text: str) -> None:
        stream.gap += 1
        latest = stream.latest if stream.gap <= _TEXT_LINES else None
        if isinstance(latest, Frame):
            latest.text.append(text)
        elif latest and _adds_to(latest, text):
            latest.message += f" {text}"


def _close(stream: _Stream) -> None:
    """An exception whose name does not end in Error is known only by its place, after the last frame's source."""
    if stream.failure and not stream.failure.message and isinstance(stream.latest, Frame):
        stream.failure.message = next(filter(_OTHER_EXCEPTION.fullmatch, stream.latest.text[1:]), "")


def _adds_to(failure: Failure, line: str) -> bool:
    """Whether a later line says more of a message's cause. The others may as well be another rank's output."""
    if failure.error.kind != "error" or line in failure.message:
        return False
    error = known_error(line)
    is_vague = failure.error is UNKNOWN_ERROR and "NCCL" in failure.message
    return error is not UNKNOWN_ERROR and (is_vague or ("state_dict" in failure.message and error.kind == "error"))


def _frame_of(match: re.Match[str]) -> Frame:
    path, line, function = (match[f"{match.lastgroup}_{part}"] for part in ("path", "line", "function"))
    return Frame(path.replace("\\", "/"), int(line), function or "")


def _number(digits: str | None) -> int | None:
    return None if digits is None else int(digits)
