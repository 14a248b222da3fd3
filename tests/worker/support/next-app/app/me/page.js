import { cookies } from "next/headers";

export default async function Me() {
  return <h1>{`Hello, ${(await cookies()).get("name")?.value ?? "guest"}`}</h1>;
}
