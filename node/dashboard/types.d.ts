// The parts of the HTTP API that the pages read, and the libraries that index.html loads.

interface Member {
  id: string;
  name: string;
  state: string;
  self: boolean;
  rented: boolean;
  leaving: boolean;
  slots: number;
  gpus: string[];
  labels: Record<string, string>;
  busy: number;
  queued: number;
  storage_bytes: number;
  stored_bytes: number;
  free_storage_bytes: number | null;
  free_memory_bytes: number | null;
  upkeep_waiting_for: string | null;
  growth: string | null;
}

interface Job {
  id: string;
  state: string;
  workload: string;
  title: string;
  params: { blur?: boolean; command?: string[] } | null;
  inputs: string[];
  result: string | null;
  result_copies: number | null;
  records: { total: number; done: number; cached: number; failed: number };
  tasks: { total: number; done: number; cached: number };
  tallies: Record<string, number>;
  steps: string[];
  percent: number | null;
  waiting_for: string | null;
  error: string | null;
  log: string[];
  stderr: { lines: string[] };
  submitted_unix_ms: number;
  elapsed_ms: number;
  running: { node: string; task: number; key: string | null; elapsed_ms: number }[];
  salvaging: boolean;
}

/** A line of `errors.jsonl`. */
interface Failure {
  key: string;
  error: string;
  stdout?: string;
  stderr?: string;
}

interface Bar {
  node: string;
  device: string;
  kind: "plan" | "map" | "stolen" | "merge";
  start_ms: number;
  end_ms: number;
  tasks: number;
}

interface Pack {
  id: string;
  name: string | null;
  records: number;
  size: number;
  replicas: number;
}

interface RecordPage {
  records: { key: string; size: number }[];
  folders: string[];
  next: string | null;
}

interface Raster {
  levels: [number, number][];
  tile_side: number;
  has_numbers: boolean;
  corner: [number, number];
  pixel: [number, number];
  height_unit: string | null;
}

/** East and north, in a raster's coordinates. */
type Point = [number, number];

/** A rectangle of a raster's cells, with NaN for no data. */
interface Grid {
  corner: Point;
  cell: [number, number];
  columns: number;
  rows: number;
  values: Float32Array;
}

interface Face {
  x: number;
  y: number;
  w: number;
  h: number;
  score: number;
  landmarks?: Record<string, [number, number]>;
  page?: number;
}

interface Photo {
  key: string;
  width: number;
  height: number;
  faces: Face[];
}

/** What a page is given. The signal is raised when the user leaves it. */
interface Visit {
  place: URLSearchParams;
  signal: AbortSignal;
}

/** Fills a tab of a job. */
type Viewer = (panel: HTMLElement, job: Job, visit: Visit) => Promise<void>;

type Content = Node | string | number | null | undefined | false | Content[];

declare const Chart: typeof import("chart.js").Chart;
