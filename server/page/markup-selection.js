// Keeps a selection in place while the nodes under it are replaced.

/**
 * @param {HTMLElement} container
 * @param {Node | undefined} fixed `change` touches nothing up to the end of this node.
 * @param {() => void} change
 * @returns {void}
 */
export function keepingSelection(container, fixed, change) {
  const selection = getSelection();
  const { anchorNode, anchorOffset = 0, focusNode, focusOffset = 0 } = selection ?? {};
  if (!selection || !anchorNode || !focusNode || selection.isCollapsed) return change();
  /** @type {(node: Node, offset: number) => () => [Node, number]} */
  const remember = (node, offset) => {
    const range = new Range();
    if (fixed) range.setStartAfter(fixed);
    else range.setStart(container, 0);
    if (!container.contains(node) || range.comparePoint(node, offset) <= 0) return () => [node, offset];
    range.setEnd(node, offset);
    const distance = range.toString().length;
    const before = node.textContent?.slice(0, offset) ?? "";
    const isIntact = () => node instanceof Text && container.contains(node) && node.data.startsWith(before);
    return () => (isIntact() ? [node, offset] : pointAt(container, fixed, distance));
  };
  const ends = [remember(anchorNode, anchorOffset), remember(focusNode, focusOffset)];
  change();
  const [anchor, focus] = ends.map((end) => end());
  const now = [selection.anchorNode, selection.anchorOffset, selection.focusNode, selection.focusOffset];
  if ([...anchor, ...focus].some((part, index) => part !== now[index])) selection.setBaseAndExtent(...anchor, ...focus);
}

/**
 * @param {HTMLElement} container
 * @param {Node | undefined} fixed
 * @param {number} distance In characters from the end of `fixed`.
 * @returns {[Node, number]}
 */
function pointAt(container, fixed, distance) {
  const walker = document.createTreeWalker(container, NodeFilter.SHOW_TEXT);
  walker.currentNode = fixed ?? container;
  for (let text; (text = walker.nextNode()) instanceof Text; ) {
    if (fixed?.contains(text)) continue;
    if (distance <= text.length) return [text, distance];
    distance -= text.length;
  }
  return [container, container.childNodes.length];
}
