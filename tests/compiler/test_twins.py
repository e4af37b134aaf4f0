"""Eager, jitted and traced twins go through the same random life, and must agree on all state after each action."""

import numpy as np
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

import tinygrad_nn as tn
from tests.compiler.twins import DECORATORS, assert_same, eager, plain, state_of
from tinygrad_nn import nn, optim

OPTIMIZERS = {
    "SGD": lambda parameters: optim.SGD(parameters, 0.05, momentum=0.5),
    "AdamW": lambda parameters: optim.AdamW(parameters, 0.02, eps=1e-3),  # a tiny eps would magnify rounding
}
repeats, sizes, picks = st.sampled_from([1, 4, 6]), st.sampled_from([4, 4, 7]), st.integers(0, 3)


class Twin:
    def __init__(self, decorator, optimizer, is_stateful):
        tn.seed(0)
        extras = [nn.BatchNorm(4, dtype=np.float64), nn.Dropout(0.25)] if is_stateful else []
        self.heads = [nn.Layer(4, 2, dtype=np.float64) for _ in range(2)]
        self.body = nn.Sequential(nn.Layer(3, 4, activation="tanh", dtype=np.float64), *extras)
        self.everything = nn.Sequential(self.body, *self.heads)
        self.model = nn.Module()
        self.model.body, self.model.head = self.body, self.heads[0]
        self.model.forward = lambda x: self.model.head(self.body(x))
        self.parameters = self.everything.parameters()
        self.opt = OPTIMIZERS[optimizer](self.parameters)
        self.data, self.random_state = np.random.default_rng(0), nn.random.get_state()
        self.kept, self.graphs, self.loans = [], [], []
        self.step, self.accumulate, self.apply, self.loss, self.predict = map(
            decorator, [self.plain_step, self.plain_accumulate, self.plain_apply, self.plain_loss, self.plain_predict]
        )

    def batch(self, size):
        return self.data.normal(size=(size, 3)), self.data.integers(2, size=size)

    def plain_loss(self, x, y):
        return nn.cross_entropy(self.model(x), y)

    def plain_accumulate(self, x, y):
        self.plain_loss(x, y).backward()

    def plain_apply(self):
        self.opt.step()
        self.opt.zero_grad()

    def plain_step(self, x, y, clips):
        self.opt.zero_grad()
        loss = self.plain_loss(x, y)
        loss.backward()
        norm = optim.clip_grad_norm(self.parameters, 0.25) if clips else None
        self.opt.step()
        return loss, norm

    def plain_predict(self, x):
        with tn.no_grad():
            return nn.softmax(self.model(x))

    def do(self, action):
        nn.random.set_state(self.random_state)  # the twins share a thread, but not their random numbers
        result = action(self)
        self.random_state = nn.random.get_state()
        state = state_of(self.everything, self.opt)
        return plain({"result": result, "kept": self.kept, "loans": self.loans, "random": self.random_state, **state})


class Twins(RuleBasedStateMachine):
    @initialize(optimizer=st.sampled_from(list(OPTIMIZERS)), is_stateful=st.booleans())
    def begin(self, optimizer, is_stateful):
        self.twins = {name: Twin(each, optimizer, is_stateful) for name, each in {"eager": eager, **DECORATORS}.items()}
        self.step(6, 4, clips=False, keeps=False)
        assert all(self.twins[name].step.native_kernels > 0 for name in DECORATORS)

    def everyone(self, action):
        expected = self.twins["eager"].do(action)
        for name in DECORATORS:
            assert_same(self.twins[name].do(action), expected, 1e-7, name)

    @rule(times=repeats, size=sizes, clips=st.booleans(), keeps=st.booleans())
    def step(self, times, size, clips, keeps):
        def action(t):
            results = [t.step(*t.batch(size), clips) for _ in range(times)]
            t.kept += results[-1:] * keeps
            return results

        self.everyone(action)

    @rule(times=repeats)
    def usual_step(self, times):
        self.step(times, 4, clips=False, keeps=False)

    @rule()
    def eager_step(self):
        self.everyone(lambda t: t.plain_step(*t.batch(4), clips=False))

    @rule(times=repeats, rounds=st.sampled_from([0, 1, 4]))
    def accumulate_and_apply(self, times, rounds):
        def action(t):
            for _ in range(rounds or 1):
                for _ in range(times):
                    t.accumulate(*t.batch(4))
                if rounds:
                    t.apply()

        self.everyone(action)

    @rule(times=repeats)
    def predict(self, times):
        self.everyone(lambda t: t.kept.append([t.predict(t.batch(4)[0]) for _ in range(times)][-1]))

    @rule()
    def keep_a_graph(self):
        self.everyone(lambda t: t.graphs.append(t.loss(*t.batch(4))))

    @rule()
    def differentiate_old_graphs(self):
        self.everyone(lambda t: [((graph := t.graphs.pop()).backward(), graph) for _ in t.graphs.copy()])

    @rule(lr=st.sampled_from([0.0, 0.01, 0.1]))
    def set_the_rate(self, lr):
        self.everyone(lambda t: setattr(t.opt, "lr", lr))

    @rule(is_training=st.booleans())
    def train_or_eval(self, is_training):
        self.everyone(lambda t: t.everything.train(is_training).training)

    @rule(seed=picks)
    def reseed(self, seed):
        self.everyone(lambda t: tn.seed(seed))

    @rule()
    def load_weights(self):
        def action(t):
            t.body.load_state_dict({name: np.round(array, 1) for name, array in t.body.state_dict().items()})

        self.everyone(action)

    @rule()
    def save(self):
        self.everyone(lambda t: setattr(t, "saved", (t.everything.state_dict(), t.opt.state_dict())))

    @rule()
    def restore(self):
        def action(t):
            for owner, state in zip([t.everything, t.opt], getattr(t, "saved", ()), strict=False):
                owner.load_state_dict(state)

        self.everyone(action)

    @rule(is_frozen=st.booleans())
    def freeze_the_body(self, is_frozen):
        self.everyone(lambda t: t.body.requires_grad_(not is_frozen).parameters())

    @rule(head=st.integers(0, 1))
    def swap_the_head(self, head):
        self.everyone(lambda t: setattr(t.model, "head", t.heads[head]))

    @rule(pick=picks, name=st.sampled_from(["data", "grad"]), keeps=st.booleans(), edits=st.booleans())
    def borrow(self, pick, name, keeps, edits):
        def action(t):
            array = getattr(t.parameters[pick], name)
            if edits:
                array[0] += 0.125
            t.loans += [array] * keeps
            return array.copy()

        self.everyone(action)

    @rule()
    def write_to_old_loans(self):
        self.everyone(lambda t: [array.flags.writeable and np.multiply(array, 0.5, out=array) for array in t.loans])

    @rule(pick=picks)
    def keep_a_parameters_numbers(self, pick):
        self.everyone(lambda t: t.kept.append(t.parameters[pick].detach()[:1]))

    @rule()
    def clear_gradients(self):
        self.everyone(lambda t: t.opt.zero_grad())


TestTwins = Twins.TestCase
TestTwins.settings = settings(
    stateful_step_count=25,
    max_examples=settings().max_examples // 2,
    phases=[Phase.generate],  # shrinking would compile for minutes
)
