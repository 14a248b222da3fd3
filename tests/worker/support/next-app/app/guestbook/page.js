import { revalidatePath } from "next/cache";
import { cookies } from "next/headers";

async function sign(form) {
  "use server";
  globalThis.signedBy = form.get("name");
  (await cookies()).set("name", form.get("name"));
  revalidatePath("/guestbook");
}

export default function Guestbook() {
  return (
    <form action={sign}>
      <h1>{`Signed by ${globalThis.signedBy ?? "nobody"}`}</h1>
      <input name="name" />
    </form>
  );
}
