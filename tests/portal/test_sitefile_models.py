from decimal import Decimal

import pytest
from django.utils import timezone

from inference.actions.endpoints import create_model
from inference.models import Endpoint, TokenBudget
from inference.reading.budgets import windows_of
from portal.sitefile.applying import apply_site
from tenants.errors import Refused
from tenants.models import AuditEntry, Project, Tenant

SITE = """\
models:
  - name: org/small-1.5
    source: org/small
    engine: vLLM
    serving: always-on
    arguments: [--seed, 7]
    tenants: [acme]
    config:
      hidden_size: 576
      num_hidden_layers: 30
      num_attention_heads: 9
      vocab_size: 49152
      tie_word_embeddings: false
      rms_norm_eps: 1e-05
      rope_scaling: null
      architectures: [LlamaForCausalLM]
  - name: outside
    url: http://127.0.0.1:9000/v1/
    cost: {input: 0.25, output: "3"}
    concurrency: 64
  - {name: pinned, source: org/other, project: acme/main}
tenants:
  - slug: acme
    contracts: [{reference: A, starts: 2020-01-01, ends: 2090-01-01, currency: EUR, burst: 8}]
    projects:
      - slug: main
        token_budgets: {day: 200000, week: 5000000000}
"""


@pytest.fixture
def apply(world, unscoped):
    return lambda text, **options: apply_site(world.staff, text.encode(), **options).changes


def everything():
    return [model.objects.count() for model in (Endpoint, TokenBudget, Tenant, AuditEntry)]


def audience(name):
    model = Endpoint.objects.get(name=name, private=False)
    return model.public, [tenant.slug for tenant in model.tenants.all()], model.project and str(model.project)


def caps():
    project = Project.objects.get(slug="main")
    return [window.cap for window in windows_of([project], timezone.now())[project.pk]]


def test_models_and_budgets_are_applied_as_written_once_and_never_by_a_dry_run(apply):
    before = everything()
    planned = apply(SITE, dry_run=True)
    assert everything() == before
    assert apply(SITE) == planned

    small, outside, _ = Endpoint.objects.all()
    assert (small.engine, small.min_replicas, small.arguments) == ("vllm", 1, ["--seed", "7"])
    assert small.anatomy["parameters"] == 30 * (4 * 576**2 + 12 * 576**2) + 2 * 49152 * 576
    assert (outside.input_cost, outside.output_cost, outside.concurrency) == (Decimal("0.25"), 3, 64)
    assert [audience(name) for name in ("org/small-1.5", "outside", "pinned")] == [
        (False, ["acme"], None),
        (True, [], None),
        (False, [], "acme/main"),
    ]
    assert caps() == [200_000, 5_000_000_000]

    before = everything()
    assert apply(SITE) == []
    assert everything() == before


def test_an_entry_is_the_whole_of_who_may_use_a_model_and_the_rest_stays(apply):
    apply(SITE)
    for entry, expected in [
        ("tenants: []", (False, [], None)),
        ("project: acme/main", (False, [], "acme/main")),
        ("tenants: [acme]", (False, ["acme"], None)),
        ("", (True, [], None)),
    ]:
        assert apply(f"models: [{{name: outside, {entry}}}]")
        assert audience("outside") == expected
    assert (Endpoint.objects.get(name="outside").concurrency, Endpoint.objects.count()) == (64, 3)

    assert apply("models: [{name: outside, source: org/inside}]")
    assert Endpoint.objects.get(name="outside").url == ""
    lifted = apply("tenants: [{slug: acme, projects: [{slug: main, token_budgets: {day: none}}]}]")
    assert (lifted, caps()) == (["Lift project acme/main's token budget for a day"], [None, 5_000_000_000])


def test_a_tenants_private_model_of_the_same_name_is_left_alone(world, apply):
    globex = world.customer("globex")
    own = create_model(globex.admin, "outside", project=globex.project, source="org/own")
    assert "Create model outside" in apply(SITE)
    own.refresh_from_db()
    assert (own.source, own.url) == ("org/own", "")


def test_a_mistake_names_its_line_and_nothing_is_applied(apply):
    before = everything()
    for right, wrong, message in [
        ("org/small-1.5", "small model", "Line 2: name 'small model'"),
        ("source: org/small", "source: https://hub/small", "Line 3: Give the source as OWNER/NAME"),
        ("vLLM", "ollama", "Line 4: engine is 'ollama', but must be llama.cpp or vllm."),
        ("engine: ", "engine:\xa0", "Line 4 has a no-break space"),
        ("serving:", "servng:", "Line 5: unknown key 'servng'. Did you mean serving?"),
        ("--seed", "--port", "Line 6: "),
        ("[acme]", "\n      - nobody", "Line 8: There is no tenant 'nobody'"),
        ("[acme]", "acme", "Line 7: tenants must be a list"),
        ("layers: 30", "layers: many", "Line 8: The model's size can't be worked out"),
        ("layers: 30", "layers: 900000", "Line 2: org/small-1.5 fits no GPUs"),
        ("null", "[" * 30 + "]" * 30, "Line 15: this value is nested too deeply"),
        ("name: outside", "name: pinned", "Line 21: pinned is already given on line 17"),
        ("http://", "", "Line 18: Give the engine's base URL"),
        ('"3"', '"1,5"', "Line 19: output is '1,5', but must be from 0 to 9999.999"),
        ("concurrency: 64", "concurrency: 0", "Line 20: concurrency '0'"),
        ("acme/main}", "acme/main, tenants: []}", "Line 21: A model with a project is its tenant's alone"),
        ("acme/main}", "acme/none}", "Line 21: There is no project 'none'"),
        ("source: org/other, ", "", "Line 21: Give a source"),
        ("200000", "200k", "Line 27: day is '200k', but must be a whole number"),
        ("200000", "", "Line 27: day has no value"),
        ("5000000000", "5000000000000", "Line 27: A token budget is from 0 to"),
        ("week:", "month:", "Line 27: unknown key 'month'"),
    ]:
        with pytest.raises(Refused) as refusal:
            apply(SITE.replace(right, wrong))
        assert message in str(refusal.value)
    assert everything() == before
