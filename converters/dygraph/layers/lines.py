"""From a line of the code that Paddle's converter wrote, back to the user's line."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

from paddle.jit.dy2static import origin_info, program_translator, utils

from modelio.converters.dygraph import source
from modelio.converters.dygraph.patching import patched
from modelio.converters.dygraph.source import Place

_FILE = "lines.jsonl"


class Lines:
    """The converted code lies in `folder`, and so does a copy of the map, which outlives a crash."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._origins: dict[Place, Place] = {}
        with contextlib.suppress(OSError):
            for row in map(json.loads, (folder / _FILE).read_text("utf-8").splitlines()):
                self._origins[Place(*row[:2])] = Place(*row[2:])

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        def keep(original: Callable[..., Any]) -> Callable[..., Any]:
            def update(*args: Any, **kwargs: Any) -> Any:
                result = original(*args, **kwargs)
                self._learn(origin_info.global_origin_info_map)
                return result

            return update

        with (
            patched(program_translator, "create_and_update_origin_info_map", keep),
            patched(utils, "get_temp_dir", lambda _: lambda: str(self.folder)),
        ):
            yield

    def _learn(self, origins: Mapping[tuple[str, int], Any]) -> None:
        with (self.folder / _FILE).open("a", encoding="utf-8") as stream:
            for key in origins.keys() - self._origins.keys():
                origin = self._origins[Place(*key)] = Place(*origins[key].location.line_location)
                print(json.dumps([*key, *origin]), file=stream)

    def exactly(self, place: Place) -> Place | None:
        """None for a line that the converter made up, and for a library's: a finding belongs at the call."""
        place = self._origins.get(place, place)
        if place.file.startswith(str(self.folder)) or not source.may_be_user_file(place.file):
            return None
        return place

    def of_frame(self, frame: FrameType) -> Place | None:
        return self.exactly(source.place_of(frame))

    def nearest(self, place: Place) -> Place | None:
        """A made-up line, such as the call that runs a loop, stands below the code that it comes from."""
        known = (Place(place.file, line) for line in range(place.line, 0, -1))
        return self.exactly(next((line for line in known if line in self._origins), place))

    def innermost(self, stack: Sequence[Place]) -> Place | None:
        """The user's line for a stack that starts with its innermost frame."""
        return next(iter(source.user_places(filter(None, map(self.nearest, stack)))), None)
