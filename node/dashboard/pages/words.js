// Numbers as people read them.

/**
 * @param {number} count
 * @param {string} plural
 */
export function counted(count, plural) {
  return `${count.toLocaleString("en")} ${count === 1 ? plural.replace(/s$/, "") : plural}`;
}

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  return `${(count / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 120_000) return `${Number((ms / 1000).toFixed(1))} s`;
  return ms < 7_200_000 ? `${Math.round(ms / 60_000)} min` : `${(ms / 3_600_000).toFixed(1)} h`;
}

/** @param {number[]} numbers */
export function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}

/**
 * Several nodes may have one name.
 * @param {Member[]} members
 * @param {string} id
 */
export function nodeName(members, id) {
  const member = members.find((known) => known.id === id);
  return `${member && !member.rented ? member.name : "rented"} ${id.slice(0, 4)}`;
}

/** @param {string[]} words As a shell would take them. */
export function shellWords(words) {
  return words.map((word) => (/^[\w%+,./:=@{}-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(" ");
}
