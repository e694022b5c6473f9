// Usage: node client.mjs PROTOS_DIRECTORY FRAME.jpg [HOST:PORT]
import { readFileSync } from "node:fs";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

const [protos, path, address = "127.0.0.1:50051"] = process.argv.slice(2);
const options = { includeDirs: [protos], keepCase: true, enums: String, defaults: true };
const { v1 } = grpc.loadPackageDefinition(loadSync("endoserve/v1/frame_analysis.proto", options)).endoserve;

const client = new v1.FrameAnalysis(address, grpc.credentials.createInsecure());
client.AnalyzeFrame({ frame: { encoded: readFileSync(path) } }, { deadline: Date.now() + 10_000 }, (error, response) => {
  if (error) throw error;
  const { polyp_status, polyps } = response.findings;
  console.log(JSON.stringify({ polyp_status, centers: polyps.map((polyp) => polyp.center) }));
});
