// What the engine worked out. The scripts only show it: there is no arithmetic on values or gradients in them.
//
// An *item* is anything that can be selected: a card of the picture, or a part (a node, or a group of nodes) inside one.
"use strict";

const byId = (id) => document.getElementById(id);
const lesson = JSON.parse(byId("lesson").textContent);
const { cards, clusters, steps } = lesson;
const seedStep = steps.findIndex((step) => step.phase === "seed");
const root = cards[steps.findLast((step) => step.phase !== "backward").card] ?? Object.values(cards)[0];
const state = { position: 0, selected: null, matches: new Set() };

// Text goes in as text nodes, never as markup.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter((child) => child));
  return made;
}

const button = (className, text, onclick) => Object.assign(element("button", className, text), { onclick });
const line = ({ name, formula }) => (formula ? `${name} = ${formula}` : name);
const counted = (n) => n.toLocaleString("en");

const parts = [];
for (const part of lesson.parts) {
  if (Array.isArray(part)) {
    const [name, formula, kind, op, value, grad, ...operands] = part;
    const node = { name, formula, kind, op, value, grad, operands: operands.map(([i]) => parts[i]), uses: [], members: [] };
    for (const [i, local, contribution] of operands) parts[i].uses.push({ by: node, local, contribution });
    parts.push(Object.assign(node, { node }));
  } else {
    const { name, value, grad } = parts[part.node];
    parts.push({ ...part, name, value, grad, node: parts[part.node], members: part.members.map((i) => parts[i]) });
  }
}

// Each part learns what it lies in. A node that has a card of its own is that card to the reader.
const items = [];
function adopt(parent) {
  items.push(parent);
  for (const member of parent.members) if (!member.parent) adopt(Object.assign(member, { parent }));
}
for (const [id, card] of Object.entries(cards)) {
  Object.assign(card, { id, node: parts[card.node], members: card.members.map((i) => parts[i]) });
  if (card.node) card.node.card = card;
  adopt(card);
}

const itemFor = (node) => node.card ?? node;
const nodesIn = (item) => (item.members.length ? item.members.flatMap(nodesIn) : [item.node]);
const ancestors = (item) => (item.parent ? [...ancestors(item.parent), item.parent] : []);

// The steps after which a card's value and its gradient are known.
const valueStep = (card) => Math.max(0, steps.findIndex((step) => step.phase === "forward" && step.card === card.id));
const gradientStep = (card) => (card === root ? seedStep : steps.findLastIndex((step) => step.to === card.id));
