// The side panel: the arithmetic of the current step, and all that is known of the selected item.

const MOST_SELECTED = 256; // numbers in a table
const AT_A_TIME = 20; // operands or contributions

const term = (above, shown, below, look = "", most = undefined) =>
  element("div", `term ${look}`, element("small", "", above),
    numbers(shown, { isGradient: /grad|upstream|contribution|total|part/.test(look), most }), below && element("small", "", below));
const sign = (text) => element("span", "sign", text);
const equation = (...terms) => element("div", "equation", ...terms);
const note = (text) => element("p", "", text);
const block = (kicker, title, ...rest) => element("div", "", element("h2", "", kicker), element("h3", "", title), ...rest);
const slope = (of, by) => (of.node && by.node ? `∂${of.name}/∂${by.name}` : "");
const link = (item, text) => button("link", text, () => jumpTo(item));

const stepPanels = {
  start: () => [
    block("Start", "Only the inputs are known",
      note("Press Next or → to compute one op at a time. The backward pass then sends the gradient back along each arrow."),
      note("Drag to pan, and scroll or pinch to zoom. Click a node to see its numbers, or its + to open it."),
      seedStep < 0 && note("There is no backward pass here: the result depends on nothing that needs a gradient.")),
  ],
  forward: ({ card }) => [
    block("Forward pass", line(cards[card]),
      equation(...cards[card].sources.slice(0, 8).map((id) => term(cards[id].name, cards[id].value)),
        cards[card].sources.length > 8 && sign("…"), sign("→"), term(cards[card].name, cards[card].value, "", "new"))),
  ],
  seed: () => [
    block("Backward pass", `Start at ${root.name}`,
      equation(term("gradient", root.grad, slope(root, root), "new part")),
      note(product(root.grad.shape ?? []) === 1
        ? "The derivative of the result with respect to itself is 1."
        : "The result has several elements. Each starts at 1, so these are the gradients of their sum."),
      isComplex(root.value) && note("The result is complex, and these are the gradients of its real part.")),
  ],
  backward: (step) => [chainRuleStep(step), accumulation(step)],
};

function chainRule(from, to, local, contribution, look) {
  const isRealPart = !isComplex(contribution) && [local, from.grad].some(isComplex);
  const middle = isGiven(local)
    ? [sign(isComplex(local) ? "× conj" : "×"), term("local", local, slope(from, to), "local"), sign(isRealPart ? "→ real part" : "=")]
    : [sign("→"), element("div", "term", element("small", "", "derivative of"), from.formula), sign("→")];
  return equation(term("upstream", from.grad, slope(root, from), "upstream"), ...middle,
    term("contribution", contribution, `to ${to.name}`, `${look} contribution`));
}

function chainRuleStep(step) {
  const [from, to] = [cards[step.card], cards[step.to]];
  if (!isGiven(step.contribution)) {
    return block("Backward pass", `From ${from.name} to ${to.name}`,
      note("This arrow stands for many. Open the stack and select a node to see the arithmetic of each."));
  }
  const data = from.sources.map((id) => cards[id]).filter((card) => card.kind === "input" && !isGiven(card.grad));
  return block("Backward pass", line(from), chainRule(from, to, step.local, step.contribution, "new"),
    from === root && data.length > 0 && equation(sign("with"), ...data.map((card) => term(card.name, card.value, "", "given"))),
    step.isSummed && note(`${to.name} was broadcast, so the products are summed back to its shape.`),
    step.isDropped && note("A later op dropped the elements whose slope is not finite, so they contribute 0."));
}

function accumulation({ to, remaining, sum }) {
  const { name, grad } = cards[to];
  const arrived = steps.slice(0, state.position + 1).filter((step) => step.to === to);
  const terms = arrived.slice(-6).flatMap((step, i, shown) => [
    sign("+"), term(`from ${cards[step.card].name}`, step.contribution, "", i === shown.length - 1 ? "new part" : "part"),
  ]).slice(arrived.length > 6 ? 0 : 1);
  const uses = arrived.length + remaining;
  const ending = state.position === steps.length - 1 && note("That was the last step: every gradient is complete.");
  if (uses === 1 && isGiven(sum)) return element("div", "", note(`${name} is used once, so this is its whole gradient.`), ending);
  const total = remaining ? term("so far", sum, "", "waiting total") : term("gradient", grad, slope(root, cards[to]), "total");
  const adding = uses > 1 ? [arrived.length > 6 && sign("…"), ...terms, sign("=")] : [];
  return block(uses > 1 ? "Contributions add up" : "Result", `Gradient of ${name}`,
    equation(...adding, total),
    uses > 1 && note(`${name} is used ${uses} times. ` + (remaining ? `Still to come: ${remaining}.` : "Its gradient is the sum over all of them.")),
    ending);
}

// A card's numbers appear as the steps reach them. No step visits a part, so it shows those of the finished pass.
function selectionPanel(item) {
  const [valueDue, gradientDue] = item.id ? [valueStep(item), gradientStep(item)] : [0, 0];
  const [hasValue, hasGradient] = [valueDue, gradientDue].map((due) => state.position >= due);
  const holders = ancestors(item).flatMap((holder) => [" › ", link(holder, holder.module || holder.name)]).slice(1);
  const operands = item.sources?.map((id) => cards[id]) ?? (item.operands ?? []).map(itemFor);
  return block("Selected", line(item),
    holders.length > 0 && element("p", "", "Inside ", ...holders),
    equation(term("value", hasValue ? item.value : null, "", "value", MOST_SELECTED),
      isGiven(item.grad) && term("gradient", hasGradient ? item.grad : null, slope(root, item), "grad", MOST_SELECTED)),
    element("div", "buttons",
      !(hasValue && hasGradient) && button("skip", "Skip to its numbers", () => {
        go(Math.max(valueDue, gradientDue));
        jumpTo(item);
      }),
      item.members.length > 0 && button("toggle", opened.has(item) ? "Close" : "Open", () => toggle(item))),
    operands.length > 0 && element("div", "operands", element("h2", "", "Made from"), listed(operands, (one) => link(one, one.name))),
    hasGradient && item.node && contributions(item));
}

// Those along the picture's arrows if each of them has one, and otherwise those of the single ops.
function contributions(item) {
  const arrows = steps.filter((step) => item.id && step.to === item.id).map((step) => ({ ...step, by: cards[step.card] }));
  const isSent = ({ contribution }) => isGiven(contribution);
  const uses = arrows.length && arrows.every(isSent) ? arrows : item.node.uses.filter(isSent).reverse();
  const row = ({ by, local, contribution }) =>
    element("div", "use", link(by.id ? by : itemFor(by), line(by)), chainRule(by, item, local, contribution, ""));
  const heading = uses.length === 1 ? "1 contribution" : `${counted(uses.length)} contributions add up`;
  return uses.length > 0 && element("div", "uses", element("h2", "", heading), listed(uses, row));
}

function listed(things, show) {
  const more = button("more", "", () => {
    const shown = list.children.length - 1;
    more.before(...things.slice(shown, shown + Math.max(AT_A_TIME, shown)).map(show));
    const left = things.length - (list.children.length - 1);
    Object.assign(more, { hidden: !left, textContent: `${counted(left)} more` });
  });
  const list = element("div", "list", more);
  more.onclick();
  return list;
}
