"""A replica: it holds the served models, and answers a batch of requests with as few evaluations as it can."""

import io
import json
import logging
import zipfile
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json, to_json

from shoal.cluster.serving import umbridge
from shoal.cluster.serving.messages import NPZ, Call, Limits, Prediction, Refusal, Reply
from shoal.core.errors import ShoalError, TrialFailed, suggestion
from shoal.core.model import Model, Status, count_of, rows_of
from shoal.core.problem import Arrays, member_bytes, settings_of
from shoal.core.settings import check
from shoal.emulators.devices import DeviceChoice
from shoal.ensemble.running.catalogue import with_settings
from shoal.ensemble.running.prediction import Predictor, evaluate
from shoal.ensemble.sampling.draws import Draws
from shoal.ensemble.sampling.points import member_inputs

_WARM_UP_SECONDS = 1.0
_JSON_GROWTH = 4


class _Admitted(NamedTuple):
    call: Call
    model: Model
    inputs: Arrays
    times: tuple[float, ...]
    # Requests with one key are evaluated together.
    key: tuple[Any, ...]


def check_settings(model: Model, settings: Mapping[str, Any]) -> None:
    """A request may set the problem, but nothing of the model's own, such as a launcher."""
    known = settings_of(model.problem).keys() - {"constants"}
    for name in settings.keys() - known:
        raise ShoalError(f"'{name}' is not a setting of the problem: {suggestion(name, known) if known else 'drop it'}")


class Replica:
    def __init__(self, models: Mapping[str, Model], limits: Limits, device: DeviceChoice) -> None:
        self._models, self._limits, self._device = models, limits, device
        self._variant = lru_cache(maxsize=64)(self._vary)
        for model in models.values():
            if usual := model.problem.default_inputs():
                times = model.problem.default_times[:1]
                if model.cost(times) + model.needs.overhead < _WARM_UP_SECONDS:
                    evaluate(model, member_inputs(Draws(usual, {}, 1, 0)), times, self._place(model))

    def answer(self, name: str, calls: Sequence[Call]) -> list[Reply]:
        """Each request is checked alone, so a bad one fails alone."""
        replies, groups = {}, dict[tuple[Any, ...], dict[int, _Admitted]]()
        for place, call in enumerate(calls):
            try:
                admitted = self._admit(name, call)
            except Exception as error:
                replies[place] = _refusal(error)
            else:
                if isinstance(admitted, Reply):
                    replies[place] = admitted
                else:
                    groups.setdefault(admitted.key, {})[place] = admitted
        for group in groups.values():
            replies |= zip(group, self._evaluate(list(group.values())), strict=True)
        return [replies[place] for place in range(len(calls))]

    def _vary(self, name: str, settings: str) -> Model:
        model, changes = self._models[name], json.loads(settings)
        check_settings(model, changes)
        return with_settings(model, changes)

    def _admit(self, name: str, call: Call) -> _Admitted | Reply:
        request = self._read(call)
        settings = json.dumps(request.settings, sort_keys=True)
        own = self._variant(name, settings)
        inputs: Any = request.inputs
        if call.action != "predict":
            vectors = umbridge.Vectors(own, request.times)
            if call.action != "Evaluate":
                return Reply(200, vectors.sizes(call.action))
            inputs = vectors.inputs(request.inputs["input"])
        listed = (values for values in inputs.values() if isinstance(values, list) or np.ndim(values))
        if max(map(len, listed), default=0) > self._limits.members:
            raise Refusal(413, f"a request holds at most {self._limits.members:,} members: split it, or submit a study")
        model, arrays, times = Predictor(own).admit(inputs, request.times, request.fallback)
        self._check_work(model, arrays, times, call.wanted_as)
        layout = tuple((key, values.shape[1:], values.dtype) for key, values in arrays.items())
        return _Admitted(call, model, arrays, times, (settings, times, request.fallback, layout))

    def _check_work(self, model: Model, inputs: Arrays, times: tuple[float, ...], wanted_as: str) -> None:
        seconds = count_of(inputs) * model.cost(times)
        size = count_of(inputs) * member_bytes(model.outputs(times), model.problem.coordinates(times))
        size *= 1 if wanted_as == NPZ else _JSON_GROWTH
        if model.fallback and size <= self._limits.answer_bytes:
            # Counting the solver's runs takes a run of the emulator, so it is done only where they could matter.
            each = model.fallback.cost(times)
            if seconds <= self._limits.seconds < seconds + count_of(inputs) * each:
                seconds += model.fallback_runs(inputs, times) * each
        if seconds > self._limits.seconds or size > self._limits.answer_bytes:
            raise Refusal(
                413, f"this takes about {seconds:.2g} s and {size / 1e6:.2g} MB: ask for less, or submit a study"
            )

    def _read(self, call: Call) -> Prediction:
        try:
            if call.given_as == NPZ:
                unpacked = sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(call.body)).infolist())
                if unpacked > self._limits.body_bytes:
                    raise Refusal(413, f"the arrays are over {self._limits.body_bytes >> 20} MB: send fewer members")
                given = from_json(call.options) | {"inputs": dict(np.load(io.BytesIO(call.body)))}
            else:
                given = dict(from_json(call.body))
                given = given if call.action == "predict" else umbridge.as_prediction(given)
        except (ValueError, TypeError, OSError, EOFError, MemoryError, zipfile.BadZipFile) as error:
            raise ShoalError(f"the body is not {call.given_as} that can be read ({error!s:.100})") from None
        return check(Prediction, given, "request")

    def _evaluate(self, group: Sequence[_Admitted]) -> list[Reply]:
        first = group[0]
        try:
            inputs = {key: np.concatenate([admitted.inputs[key] for admitted in group]) for key in first.inputs}
            outputs = evaluate(first.model, inputs, first.times, self._place(first.model))
        except Exception as error:
            return [_refusal(error)] if len(group) == 1 else [self._evaluate([admitted])[0] for admitted in group]
        ends = np.cumsum([count_of(admitted.inputs) for admitted in group]).tolist()
        return [
            _write(a, rows_of(outputs, slice(end - count_of(a.inputs), end)))
            for a, end in zip(group, ends, strict=True)
        ]

    def _place(self, model: Model) -> DeviceChoice:
        return self._device if model.needs.gpu else "cpu"


def _write(admitted: _Admitted, outputs: Arrays) -> Reply:
    call, model, inputs, times, _ = admitted
    try:
        model.refuse_rejected(inputs, times, outputs)
    except ShoalError as error:
        return _refusal(error)
    outputs.pop("reason", None)  # a function's error may hold the server's paths and secrets
    if call.action == "Evaluate":
        if outputs["status"][0] == Status.FAILED:
            return Reply(422, f"{model.name} failed on this input".encode())
        return Reply(
            200, to_json({"output": [outputs[name].ravel().tolist() for name in umbridge.output_names(model, times)]})
        )
    if call.wanted_as == NPZ:
        np.savez(content := io.BytesIO(), allow_pickle=False, **outputs, **({"time": np.array(times)} if times else {}))
        return Reply(200, content.getvalue())
    dims = {name: ["member", *variable.dims] for name, variable in model.outputs(times).items()}
    answer = {"model": model.name, "times": times, "dims": dims, "outputs": {k: v.tolist() for k, v in outputs.items()}}
    return Reply(200, to_json(answer, inf_nan_mode="null"))


def _refusal(error: Exception) -> Reply:
    if isinstance(error, Refusal):
        return Reply(error.code, error.message.encode())
    if isinstance(error, TrialFailed):
        logging.getLogger("ray.serve").error(str(error))
        return Reply(422, error.summary.encode(errors="replace"))
    if isinstance(error, ShoalError):
        return Reply(422, str(error).encode(errors="replace"))
    logging.getLogger("ray.serve").error("a request failed", exc_info=error)
    return Reply(500, f"the model raised {type(error).__name__}".encode())
