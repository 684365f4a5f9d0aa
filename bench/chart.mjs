const ROW = 26;
const [LEFT, WIDTH] = [190, 440];

/** A bar chart as SVG, which reads on light and dark pages. `bars` are `[label, value]`, and one label is marked. */
export function chart(title, bars, marked) {
  const most = Math.max(...bars.map(([, value]) => value));
  const rows = bars.map(([label, value], n) => {
    const y = 44 + n * ROW;
    const width = Math.max(2, Math.round((value / most) * WIDTH));
    return `<text x="${LEFT - 10}" y="${y + 13}" text-anchor="end">${label}</text>
<rect x="${LEFT}" y="${y}" width="${width}" height="18" rx="2" fill="${label.startsWith(marked) ? "#2f81f7" : "#8b949e"}"/>
<text x="${LEFT + width + 8}" y="${y + 13}">${Number(value.toPrecision(2))}</text>`;
  });
  return `<svg xmlns="http://www.w3.org/2000/svg" width="700" height="${52 + bars.length * ROW}" font-family="sans-serif" font-size="13" fill="#768390" role="img">
<title>${title}</title>
<text x="${LEFT}" y="24" font-weight="bold">${title}</text>
${rows.join("\n")}
</svg>
`;
}
