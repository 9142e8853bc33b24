// Evaluates to the visible texts whose contrast ratio (WCAG 2) is below 4.5:1.
(() => {
  const canvas = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  function getLuminance(colors) {
    for (const color of colors) {
      canvas.fillStyle = color;
      canvas.fillRect(0, 0, 1, 1);
    }
    const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) =>
      byte <= 10 ? byte / 255 / 12.92 : ((byte / 255 + 0.055) / 1.055) ** 2.4,
    );
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  }
  const violations = [];
  for (const element of document.querySelectorAll("body *")) {
    const hasText = [...element.childNodes].some((node) => node.nodeValue?.trim());
    if (!hasText || !element.getBoundingClientRect().width) continue;
    const backgrounds = [];
    for (let ancestor = element; ancestor; ancestor = ancestor.parentElement) {
      const style = getComputedStyle(ancestor);
      if (style.opacity !== "1") violations.push(`opacity of ${ancestor.nodeName}`);
      backgrounds.unshift(style.backgroundColor, ...(style.backgroundImage.match(/(color|rgba?)\(.*?\)/g) ?? []));
    }
    const style = getComputedStyle(element);
    const foreground = element instanceof SVGElement ? style.fill : style.color;
    const luminances = [getLuminance(backgrounds), getLuminance([...backgrounds, foreground])];
    const ratio = (Math.max(...luminances) + 0.05) / (Math.min(...luminances) + 0.05);
    if (ratio < 4.5) violations.push(`${ratio.toFixed(2)} ${element.textContent}`);
  }
  return violations;
})()
