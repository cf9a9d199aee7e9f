// Reads a list of simulations as JSON, and prints the simulator's verdict on each.
const { runSimulation, runUnsafeSimulation } = require("@cloud-copilot/iam-simulate");

async function main() {
  const verdicts = [];
  for (const simulation of JSON.parse(require("fs").readFileSync(0, "utf8"))) {
    // The catalogue that requests are first checked against lacks AWS's public parameters, which have no account.
    if (simulation.request.resource.resource.includes("::parameter/aws/")) {
      verdicts.push(runUnsafeSimulation(simulation, {}));
      continue;
    }
    const found = await runSimulation(simulation, {});
    verdicts.push(found.overallResult ?? found.errors);
  }
  console.log(JSON.stringify(verdicts));
}

main();
