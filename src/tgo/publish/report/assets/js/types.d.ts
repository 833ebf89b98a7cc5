// The data that the Python side writes into a page, and what the drawing code passes around.

type Values = (number | null)[];
type Grid = Values[]; // checkpoints × layers

interface Axis {
  label: string;
  values: number[];
  names?: string[];
  even?: boolean; // never logarithmic, however the values are spaced
}

interface Series {
  name: string;
  x: number[];
  value: Values;
  low?: Values | null;
  high?: Values | null;
  chance?: Values | null;
  reference?: string;
  notes?: string[];
  places?: string[]; // what to call each point, if not by the axis
  loose?: boolean; // points that no line should join
  depth?: number; // coloured on the scale of depths, from 0 to 1
  colour?: string;
}

interface Chart {
  title: string;
  axis: Axis;
  series: Series[];
  marks?: number[][];
  span?: number[] | null;
  level?: number | null;
  fromZero?: boolean;
  at?: number; // the place that is read out until another is pointed at
}

interface Metric {
  label: string;
  about: string;
  better: string | null;
  reference: string;
  layers: Axis;
  times: Axis;
  ordered: boolean;
  main: number;
  notes: string[];
  note: number[][];
  value: Grid | null;
  low: Grid | null;
  high: Grid | null;
  chance: Grid | null;
  sampleSize?: { x: number[]; value: Values; settled: boolean };
  matrix?: Grid | null;
  byClass?: Chart;
}

interface Photo {
  id: string;
  label?: string;
  predicted?: string;
  doubt?: number;
  outlier?: number;
  margin?: number;
  copyOf?: string;
  conflict?: string;
  tile?: number;
  copyTile?: number;
}

interface Predictions {
  names: string[];
  labels: string;
  times: number[];
  overTime: string[];
  overLayers: string[];
}

interface View {
  name: string;
  classes: string[];
  layers: Axis;
  times: Axis;
  main: number;
  ordered: boolean;
  metrics: Record<string, Metric>;
  classTable: { columns: string[]; sizes: number[]; values: Grid; notes: string[][] } | null;
  closest: [string, string, number][];
  images: Photo[];
  counts: { copies: number; suspects: number; conflicts: number };
  projection: { images: number[]; frames: (string | null)[][] } | null;
  predictions: Predictions | null;
}

interface Why {
  charts: Chart[];
  heads: { blocks: string[]; distance: number[][][]; entropy: number[][][] } | null;
  rollout: { images: string[]; grid: number[]; maps: string[][] } | null;
}

interface ReportData {
  views: View[];
  lead: { metric?: string; marks?: number[][]; chart?: Chart } | null;
  sheet: { url: string; columns: number; rows: number } | null;
  why: Why | null;
  claims: Chart[][];
}

interface Compared {
  layers: string[];
  depths: number[];
  roles: (string | null)[];
  times: Axis;
  value: Grid;
  low: Grid | null;
  high: Grid | null;
}

interface ComparisonData {
  metrics: Record<string, { label: string; about: string; scaleFree: boolean }>;
  groups: { title: string; metrics: Record<string, Compared> }[];
}

/** A place in a figure that can be pointed at. */
interface Spot {
  x: number;
  y: number;
  read: () => (Node | string)[];
  pick?: () => void;
  first?: boolean;
}

interface LegendEntry {
  name: string;
  colour: string;
  shown?: boolean;
  toggle?: () => void;
}

interface Drawing {
  title: string;
  legend?: LegendEntry[];
  draw: (width: number) => { parts: SVGElement[]; height: number; spots: Spot[] };
  table: () => (string | number | null | undefined)[][];
  stride?: number; // how many spots the up and down keys move by
}
