// Asks the dashboard's server. An error's message is fit to show.

export async function request(path, query = {}) {
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`).catch(() => {
    throw new Error("The dashboard has stopped. Run `trainstack ui` again, and open the address that it prints.");
  });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response;
}

export const ask = async (path, query) => (await request(path, query)).json();

let plotly;

// It is large, and the first page has no chart.
export function loadPlotly() {
  plotly ??= new Promise((onload, fail) => {
    const onerror = () => {
      plotly = undefined;
      fail(new Error("The charts could not be loaded."));
    };
    document.head.append(Object.assign(document.createElement("script"), { src: "plotly.js", onload, onerror }));
  });
  return plotly;
}
