import optax
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import steadygrad as sg
from steadygrad.commands.recipes.result import TYPICAL_TASKS
from steadygrad.recipes.checks import in_effect
from steadygrad.recipes.defaults import resolve
from steadygrad.recipes.named import NAMED
from steadygrad.recipes.settings import MEANINGS, SETTINGS, Recipe
from steadygrad.runs.history import Budget


def resolved(recipe, kind="continuous", **options):
    return resolve(Recipe.parse(recipe), TYPICAL_TASKS[kind], **options)


def test_a_string_and_an_object_are_the_same_recipe():
    parsed = Recipe.parse(
        "PPO: LR = 3e-4..0, hidden=256X256, target-kl=None, weight=GAE, envs=1e2,"
    )
    typed = Recipe("ppo", lr=(3e-4, 0), hidden=(256, 256), target_kl=None, weight="gae", envs=100)
    assert parsed.given == typed.given
    assert Recipe.parse("ppo:lr=3e-4").lr == 0.0003
    assert str(Recipe.parse("ppo:lr=1e-3")) == "ppo:lr=1e-3"
    with pytest.raises(pydantic.ValidationError, match="frozen"):
        typed.lr = 1


@settings(max_examples=50, deadline=None, derandomize=True)
@given(
    st.fixed_dictionaries(
        {},
        optional={
            "lr": st.sampled_from([0, 1e-5, 0.25, (3e-4, 0.0)]),
            "hidden": st.lists(st.integers(1, 999), max_size=3),
            "target_kl": st.sampled_from([None, 0.015]),
            "layer_norm": st.sampled_from([True, False, "critic"]),
            "epochs": st.integers(1, 10**6),
        },
    )
)
def test_a_recipes_label_reads_back_as_that_recipe(values):
    recipe = Recipe("ppo", **values)
    assert Recipe.parse(str(recipe)).given == recipe.given


def test_a_name_is_only_a_set_of_defaults():
    task = TYPICAL_TASKS["continuous"]
    same = "stein-trpo", "ppo:update=trpo,control=stein"
    assert in_effect(resolved(same[0]), task) == in_effect(resolved(same[1]), task)


@pytest.mark.parametrize("name", [name for name in NAMED if not NAMED[name].env_args])
def test_every_setting_that_has_an_effect_can_be_given_back(name):
    task = TYPICAL_TASKS["continuous"]
    values = in_effect(resolved(name), task)
    assert in_effect(resolved(Recipe(name, **values)), task) == values


@pytest.mark.parametrize("kind", ["discrete", "pixels"])
def test_steady_is_ppo_where_q_has_no_slope(kind):
    task = TYPICAL_TASKS[kind]
    assert in_effect(resolved("steady", kind), task) == in_effect(resolved("ppo", kind), task)


def test_defaults_that_follow_other_settings():
    assert resolved("ppo:hidden=32").critic_hidden == (32,)
    assert resolved("ppo:hidden=none").critic_hidden == (64, 64)
    assert resolved("ppo:lr=0.1").critic_lr == 0.1
    assert resolved("ppo:weight=to-go").batch_episodes
    assert resolved("reinforce:weight=gae,horizon=8").batch_episodes is None
    assert resolved("reinforce").normalize == "none"
    assert resolved("ppo", "pixels").shared_trunk and not resolved("trpo", "pixels").shared_trunk
    assert resolved("ppo", budget=Budget(5000, "steps")).horizon < resolved("ppo").horizon


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("trop", "Did you mean trpo"),
        ("ppo:gama=0.9", "'gama'. Did you mean gamma"),
        ("ppo:learning_rate=1", "Did you mean lr"),
        ("ppo:lr", "not of the form key=value"),
        ("ppo:lr=1,lr=2", "sets lr twice"),
        ("ppo:lr=fast", "lr=fast is not valid"),
        ("ppo:lr=nan", "lr=nan is not valid"),
        ("ppo:gamma=1.5", "gamma=1.5 is not valid"),
        ("ppo:gamma=nan", "gamma=nan is not valid"),
        ("ppo:hidden=64x0", "hidden=64x0 is not valid"),
        ("trpo:target_kl=0", "target_kl=0 is not valid"),
        ("ppo:epochs=0", "epochs=0 is not valid"),
        ("ppo:optimizer=lion", "optimizer=lion is not valid"),
        ("ppo:network=resnet", "network=resnet is not valid"),
        ("ppo:estimator=os:getcwd", "must be a subclass"),
        ("trpo:clip=0.1", "clip has no effect .* target_kl"),
        ("trpo:lr=0.1", "lr has no effect"),
        ("ppo:baseline=mean", "baseline has no effect"),
        ("ppo:psi=linear", "psi has no effect .* control=stein"),
        ("reinforce:lam=0.9", "lam has no effect"),
        ("reinforce:horizon=8", "horizon has no effect .* batch_episodes"),
        ("reinforce:critic_lr=0.1", "there is no critic"),
        (Recipe("ppo", optimizer=optax.adam(1e-3), lr=1), "its own learning rate"),
        ("reinforce:baseline=loo,batch_episodes=1", "needs other episodes"),
        ("trpo:target_kl=none", "needs a target_kl"),
        ("trpo:shared_trunk=true", "cannot train a critic"),
        ("stein-ppo:order=2,activation=relu", "would be biased"),
        ("ppo:network=cnn", "needs an image"),
        ("ppo:update=replay", "needs weight=pathwise"),
        ("steady:control=stein", "no sampled term"),
        ("steady:init_std=0.5", "init_std has no effect .* std=none"),
        ("steady:clip=0.1", "clip has no effect"),
        ("ppo:envs=2,horizon=2,minibatches=5", "more than a batch's 4 steps"),
    ],
)
def test_a_recipe_without_meaning_is_refused_with_the_reason(recipe, message):
    with pytest.raises(sg.InputError, match=message):
        resolved(recipe)


@pytest.mark.parametrize(
    "recipe", ["qprop", "stein-ppo:psi=quadratic", "ppo:init_std=1", "ppo:weight=pathwise"]
)
def test_gaussian_methods_are_refused_on_discrete_actions(recipe):
    with pytest.raises(sg.InputError, match=r"discrete|continuous"):
        resolved(recipe, "discrete")


def test_the_catalogue_explains_every_setting():
    assert all(MEANINGS.values())
    everything, trpo = str(sg.recipes()), sg.recipes("trpo", env="CartPole-v1").to_json()
    assert all(word in everything for word in (*NAMED, *SETTINGS))
    assert (
        "cg_steps" in trpo["values"]["CartPole-v1"] and "clip" not in trpo["values"]["CartPole-v1"]
    )
