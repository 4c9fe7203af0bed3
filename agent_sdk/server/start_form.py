"""Starting a session from a form that is built from a version's settings."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request
from fastapi.responses import Response
from starlette.datastructures import FormData

from agent_sdk.adoption import ADOPTION_WARNING, adopt_findings, inspect_wallets
from agent_sdk.home import Home
from agent_sdk.hosting import publishing
from agent_sdk.manifest import Manifest
from agent_sdk.records.versions import Version
from agent_sdk.server.api import NewSession
from agent_sdk.server.controls import Host
from agent_sdk.server.pages import to_session
from agent_sdk.server.rendering import render
from agent_sdk.settings import Setting
from agent_sdk_core import AgentError, ConfigurationError, explain

router = APIRouter()


async def _form(request: Request) -> FormData:
    return await request.form(max_files=0)


@router.get("/start")
def start_page(
    request: Request, host: Host, agent: str | None = None, version: str | None = None
) -> Response:
    home = host.home
    if agent is None:
        newest = {each.agent: each for each in home.versions.all()}.values()
        agents = [publishing.version_summary(home, each) for each in newest]
        return render(request, "agents.html", agents=agents)
    chosen = home.versions.named(agent, version)
    settings = home.unpacked(chosen.id).manifest.settings
    values = {key: _default(setting) for key, setting in settings.items()}
    return _page(request, home, chosen, FormData(), values, {})


@router.post("/start")
def start(request: Request, host: Host, form: Annotated[FormData, Depends(_form)]) -> Response:
    home = host.home
    version = home.versions.named(str(form.get("agent", "")), str(form.get("version", "")))
    manifest = home.unpacked(version.id).manifest
    values = {key: _typed(form, key, setting) for key, setting in manifest.settings.items()}
    overrides, errors = _overrides(home, manifest, values)
    if not errors:
        try:
            body = _request(form, version, overrides)
            _ensure_no_twin(home, body)
            options = body.options(mode=body.mode, wallets=body.wallets)
            if findings := inspect_wallets(home, manifest, options):
                # The checkbox's value names what was shown, so that it accepts nothing newer.
                if form.get("adopt") != (unknown := " ".join(findings.format_lines())):
                    errors[""] = "Nothing was started. The wallet must be adopted first: see below."
                    return _page(request, home, version, form, values, errors, unknown)
                adopt_findings(home, findings)
            record = publishing.start(home, body.target, options, new=body.new)
        except ValueError as error:
            errors[""] = explain(error)
        except AgentError as error:
            key = error.facts.get("setting")
            errors[key if key in manifest.settings else ""] = error.message
        else:
            return to_session(record.id)
    return _page(request, home, version, form, values, errors)


def _ensure_no_twin(home: Home, body: NewSession) -> None:
    """The form shows defaults, so it must neither change nor stand for other settings."""
    for record in [] if body.new else home.records.sessions.all(body.agent):
        is_twin = record.version and record.status != "ended" and record.session.mode == body.mode
        if is_twin and record.overrides != body.settings:
            raise ConfigurationError(
                f"Session {record.id} already runs this agent in {body.mode} mode, with other "
                "settings. To run both, tick “Start another”."
            )


def _default(setting: Setting) -> Any:
    if setting.type == "multi_select":
        return setting.parse(setting.default or [], str)
    if setting.default is None:
        return ""
    parsed = setting.parse(setting.default, str)
    is_number = setting.type in ("number", "percentage")
    return str(setting.default).removesuffix("%") if is_number else parsed


def _typed(form: FormData, key: str, setting: Setting) -> Any:
    name = f"setting.{key}"
    if setting.type == "boolean":
        return name in form
    return form.getlist(name) if setting.type == "multi_select" else str(form.get(name, "")).strip()


def _overrides(
    home: Home, manifest: Manifest, values: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, str]]:
    """The values that differ from their defaults, and each field's error."""
    overrides, errors = {}, {}
    for key, setting in manifest.settings.items():
        value = values[key]
        if setting.required and value in ("", []):
            errors[key] = "This is required."
        elif setting.type == "secret" and value and not value.startswith(("env:", "file:")):
            # It may be the secret itself, which no page may hold.
            values[key], errors[key] = (
                "",
                "Give env:VARIABLE or file:PATH, never the secret itself.",
            )
        elif value != "" or (setting.type == "text" and setting.default is not None):
            try:
                parsed = setting.parse(value, home.parse_address)
            except (ValueError, AgentError) as error:
                errors[key] = error.message if isinstance(error, AgentError) else f"This {error}."
                continue
            if setting.default is None or parsed != setting.parse(setting.default, str):
                overrides[key] = parsed
    return overrides, errors


def _request(form: FormData, version: Version, settings: dict[str, Any]) -> NewSession:
    def entries(name: str) -> list[str]:
        return [line.strip() for line in str(form.get(name, "")).splitlines() if line.strip()]

    mode = form.get("mode", "paper")
    caps = [f"{name}={usd}" for name in ("per-operation", "per-day") for usd in entries(name)]
    return NewSession.model_validate(
        {
            "agent": version.agent,
            "version": version.name,
            "mode": mode,
            "wallets": " ".join(entries("wallets")).replace(",", " ").split() * (mode == "live"),
            "executionMode": form.get("execution"),
            "settings": settings,
            "allocate": entries("allocate"),
            "limits": caps,
            "allow": entries("allow"),
            "new": "new" in form,
        }
    )


def _page(
    request: Request,
    home: Home,
    version: Version,
    form: FormData,
    values: dict[str, Any],
    errors: dict[str, str],
    unknown_activity: str | None = None,
) -> Response:
    return render(
        request,
        "start.html",
        400 if errors else 200,
        version=publishing.version_summary(home, version),
        others=[each.name for each in home.versions.all(version.agent)][:-11:-1],
        manifest=home.unpacked(version.id).manifest,
        form=form,
        values=values,
        errors=errors,
        unknown_activity=unknown_activity,
        adoption_warning=ADOPTION_WARNING,
    )
