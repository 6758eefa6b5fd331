"""A model file as its user writes it: a program with its decks and outputs, or a UM-Bridge server."""

import itertools
import math
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveInt, model_validator
from ruamel.yaml import YAML

from shoal.core.errors import ShoalError, suggestion
from shoal.core.settings import check
from shoal.ensemble.io.text import read_text
from shoal.ensemble.spec.documents import Document, load
from shoal.ensemble.spec.program_outputs import Inside, Output, Success
from shoal.ensemble.spec.study import duration
from shoal.reference.function.imports import Import
from shoal.reference.program.program import RESOURCES, Deck, Program
from shoal.reference.program.simulator import Simulator
from shoal.reference.program.sources import Home, Source, place_of, search_path, source, sources_under
from shoal.reference.program.supervisor import STDERR, STDOUT
from shoal.reference.program.surroundings import Surroundings, is_code
from shoal.reference.program.templates import Template
from shoal.reference.umbridge import Server

_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish"}
_LAUNCHERS = {"mpiexec", "mpirun", "srun"}
_OPERATORS = re.compile(r"\d?[<>]{1,2}(&\d)?|&>|\|\|?|&&")

_Seconds = Annotated[float, duration(1), Field(gt=0)]
_Paths = Annotated[tuple[str, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


def _words(given: Any) -> Any:
    """One line of text is split as a shell would, but for the spaces within `{{ name }}`."""
    if not isinstance(given, str):
        if isinstance(given, list) and any(isinstance(word, Mapping) for word in given):
            raise ValueError('put each word with braces in quotes, as "{{ name }}"')
        return given
    return [
        word.replace("\0", " ") for word in shlex.split(re.sub(r"{{.*?}}", lambda m: m[0].replace(" ", "\0"), given))
    ]


_Command = Annotated[tuple[str, ...], BeforeValidator(_words), Field(min_length=1)]


class ProgramFile(Document):
    command: _Command
    templates: _Paths | dict[Inside, str] = ()
    files: _Paths = ()
    links: _Paths = ()
    outputs: dict[str, Output] = Field(min_length=1)
    success: Success | None = None
    choices: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    stdin: Inside | None = None
    environment: dict[str, str] = Field(default_factory=dict)
    timeout: _Seconds | None = None
    retries: int = Field(0, ge=0, le=100)
    cpus: PositiveInt = 1
    ranks: PositiveInt = 1
    launcher: _Command | None = None
    gpus: int = Field(0, ge=0)
    cost: _Seconds | None = None
    parallel: bool | None = None
    keep_failed: int = Field(20, ge=0)

    @model_validator(mode="after")
    def _check(self) -> "ProgramFile":
        for word in filter(_OPERATORS.fullmatch, self.command):
            raise ValueError(
                f"command: no shell reads it, so '{word}' would be an argument: use the key 'stdin', the file "
                "'stdout', or a script"
            )
        for name in (name for name, value in self.environment.items() if "{{" in value):
            raise ValueError(f"environment: {name} is not filled in: give the value as an argument, or in a template")
        if "{{" in self.command[0]:
            raise ValueError("command: an input cannot choose the program: name it")
        shell = [*itertools.dropwhile(lambda word: Path(word).name not in _SHELLS, self.command)]
        if any(re.fullmatch(r"-\w*c", flag) and "{{" in script for flag, script in itertools.pairwise(shell)):
            raise ValueError('command: a shell would read a value as code: give it as a further argument, and use "$1"')
        if self.ranks > 1 and Path(self.command[0]).name in _LAUNCHERS:
            raise ValueError(f"command: 'ranks' adds the launcher: move {self.command[0]} to the key 'launcher'")
        return self

    @property
    def decks(self) -> dict[str, str]:
        """Each template's path, by its place in a member's folder."""
        given = self.templates
        return given if isinstance(given, dict) else {place_of(path): path for path in given}

    def paths(self, home: Path) -> list[str]:
        """All that it names, from the model file's folder."""
        program = self.command[0]
        own = "/" in program and place_of(program) not in self.decks and (home / Path(program).expanduser()).exists()
        return [*self.decks.values(), *self.files, *self.links, *([program] if own else [])]

    @property
    def modules(self) -> list[str]:
        return [output.function.split(":")[0] for output in self.outputs.values() if output.function]

    def build(self, name: str, home: Home, itself: Source) -> Program:
        folder = home.path
        results = {STDOUT, STDERR, *(own.place for own in self.outputs.values())}
        results |= {self.success.file} if self.success else set()
        self._check_places(name, results)
        copies = [held for path in self.files for held in sources_under(folder, path, {*results, *self.decks})]
        copies = [held for held in copies if held.place not in self.decks]
        linked = [held for path in self.links for held in sources_under(folder, path, ())]
        loaded = [source(folder, path, place) for place, path in self.decks.items()]
        decks = [
            Deck(Template(t.path, _deck_text(folder / Path(t.path).expanduser())), t.place, t.mode) for t in loaded
        ]
        places = {held.place for held in (*copies, *linked, *loaded)}
        if self.stdin and self.stdin not in places:
            raise ShoalError(f"{name}: stdin is {self.stdin}, which is no template or file: add it to one of those")
        readers = {key: output.reader(home) for key, output in self.outputs.items()}
        settings = [
            self.model_dump(include={"outputs", "success", "stdin", "environment"}, exclude_defaults=True),
            [Import(own.function, folder).source for own in self.outputs.values() if own.function],
        ]
        starter = self.launcher or (("mpiexec", "-n", "{{ ranks }}") if self.ranks > 1 else ())
        watched = (*copies, *linked, *self._program(name, folder, places))
        program = Program(
            name=name,
            home=home,
            command=tuple(Template("the command", word) for word in self.command),
            decks=tuple(decks),
            copies=tuple(copies),
            links={place_of(path): path for path in self.links},
            watched=watched,
            surroundings=self._surroundings(home, decks, [itself, *loaded, *watched], {*results, *places}),
            parallel=self.parallel,
            loaded=(itself, *loaded),
            readers=readers,
            success=self.success.reader() if self.success else None,
            settings=repr(settings),
            words=self.choices,
            environment=self.environment,
            stdin=self.stdin,
            launcher=tuple(Template("the launcher", word) for word in starter),
            timeout=self.timeout or math.inf,
            retries=self.retries,
            cpus=self.cpus,
            ranks=self.ranks,
            gpus=self.gpus,
            cost=self.cost,
            keep_failed=self.keep_failed,
        )
        for key in self.choices.keys() - program.inputs.keys():
            raise ShoalError(f"{name}: choices: no template has '{key}': {suggestion(key, program.inputs)}")
        for key in {key for word in program.launcher for key in word.variables} - set(RESOURCES):
            raise ShoalError(f"{name}: launcher: it cannot use '{key}': {suggestion(key, RESOURCES)}")
        return program

    def _surroundings(self, home: Home, decks: list[Deck], sources: list[Source], own: set[str]) -> Surroundings:
        """What is linked is shared by all members, and so counts as named."""
        links = [str(home.path / Path(path).expanduser()) for path in self.links]
        texts = [*self.command[1:], *self.environment.values(), *(deck.template.text for deck in decks)]
        program = shutil.which(self.command[0], path=self.environment.get("PATH") or search_path())
        paths = [home.path / Path(held.path).expanduser() for held in sources if not held.on_path]
        paths += [home.path / f"{module.replace('.', '/')}.py" for module in self.modules]
        paths += [Path(program).absolute()] if program and "/" not in self.command[0] else []
        covered = {held.path: held.digest for held in sources if not held.on_path}
        return Surroundings.of(home, [*texts, *filter(os.path.isdir, links)], filter(is_code, paths), covered, own)

    def _check_places(self, name: str, results: set[str]) -> None:
        """An output's file that is there before the run would be read even if the program wrote nothing."""
        templates = self.templates if isinstance(self.templates, tuple) else self.decks
        brought = [place_of(path) for path in (*self.files, *self.links)]
        for place in results.intersection([*brought, *self.decks]):
            raise ShoalError(f"{name}: {place} is an output's file, so an old one could pass for new: leave it out")
        for places in (brought, [place_of(path) for path in templates]):
            for place in (place for place in places if places.count(place) > 1):
                raise ShoalError(f"{name}: two files would both be {place} in a member's folder: rename one")
        for link, place in itertools.product(
            map(place_of, self.links), [*results, *self.decks, *map(place_of, self.files)]
        ):
            if PurePosixPath(place).is_relative_to(link):
                raise ShoalError(f"{name}: {place} lies in the link {link}, which members share: move that to 'files'")

    def _program(self, name: str, folder: Path, places: set[str]) -> Iterator[Source]:
        """The program, unless it is brought into the folder. One from the PATH is known by its hash alone."""
        program = self.command[0]
        if "/" in program:
            if os.path.normpath(program) not in places:
                yield source(folder, program)
        elif found := shutil.which(program, path=self.environment.get("PATH") or search_path()):
            yield replace(source(folder, str(Path(found).absolute())), path=program, on_path=True)
        else:
            beside = f"write ./{program}" if (folder / program).is_file() else "install it, or give its path"
            raise ShoalError(f"{name}: there is no program '{program}' on the PATH: {beside}")


def _deck_text(path: Path) -> str:
    """With Unix line ends and no byte-order mark. Other bytes stay as they are, and so fixed columns do."""
    content = path.read_bytes()
    text = read_text(path) if b"\0" in content else content.decode("utf-8-sig", errors="surrogateescape")
    return text.replace("\r\n", "\n")


class ServerFile(Document):
    url: str
    name: str
    inputs: _Paths | dict[str, PositiveInt]
    outputs: _Paths | dict[str, PositiveInt]
    config: dict[str, Any] = Field(default_factory=dict)
    version: Annotated[str, BeforeValidator(str)] = ""
    token_variable: str = ""
    timeout: _Seconds | None = None
    retries: int = Field(2, ge=0, le=100)
    cost: _Seconds | None = None

    def paths(self, home: Path) -> list[str]:
        return []

    @property
    def modules(self) -> list[str]:
        return []

    def build(self, name: str, home: Home, itself: Source) -> Server:
        server = Server(
            name=name,
            url=self.url.rstrip("/"),
            model=self.name,
            config=self.config,
            version=self.version,
            token_variable=self.token_variable,
            timeout=self.timeout or math.inf,
            retries=self.retries,
            cost=self.cost,
        )
        return server.with_names(self.inputs, self.outputs)


def read_model_file(path: Path) -> ProgramFile | ServerFile:
    try:
        values = dict(load(path, "model file")[0])
    except ShoalError as error:
        if re.search("unhashable key|escape character", str(error)):
            raise ShoalError(f"{error}, by putting each pattern and each {{{{ name }}}} in single quotes") from None
        raise
    if "url" in values:
        return check(ServerFile, values, str(path))
    if "command" not in values:
        raise ShoalError(f"{path} has neither 'command' nor 'url', so it is no model: add one, or name another file")
    # As they were typed: YAML would turn 007 into 7, and 1e3 into 1000.0.
    typed = YAML(typ="base", pure=True).load(read_text(path).replace("\u00a0", " "))
    text = {
        key: typed.get(key, values[key]) for key in ("command", "launcher", "environment", "choices") if values.get(key)
    }
    return check(ProgramFile, values | text, str(path))


def load_simulator(name: str, base: Path) -> Simulator:
    """The program or the server that the model file `name`, from `base`, describes."""
    path = Path(name).expanduser()
    home, described = Home(base.absolute(), path.parent), read_model_file(base / path)
    return described.build(path.name, home, source(home.path, path.name))
